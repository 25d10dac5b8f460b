"""What a row is called: a tool's result is named after what the call asked for."""

import json
import re
from functools import lru_cache
from itertools import islice

#: The arguments that say most of a call, the best first.
_TELLING = "command|cmd|pattern|query|url", r"file_?[pP]ath|\w+_path|target_file|filename|file|path", "description"
_STRING = r'"\s*:\s*\[?\s*(?:"(?:ba|z)?sh",\s*"-l?c",\s*)?"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]){1,200})'
_ARGUMENTS = [re.compile(f'"(?:{keys}){_STRING}'.encode()) for keys in _TELLING]
_ANY_ARGUMENT = re.compile(rf'"\w{{1,40}}{_STRING}'.encode())
_MOST_NAMED = 3
_LONGEST = 200


@lru_cache(maxsize=1024)
def topic(arguments: bytes, project: str | None = None) -> str:
    """The command, pattern or file in a call's arguments, which may be cut short. Files are named from `project`."""
    telling = next(filter(None, (argument.search(arguments) for argument in _ARGUMENTS)), None)
    if matches := [telling] if telling else list(islice(_ANY_ARGUMENT.finditer(arguments), _MOST_NAMED)):
        values = " ".join(match[1].decode(errors="ignore") for match in matches)
        text = json.loads(f'"{values}"', strict=False).encode(errors="replace").decode()
    else:
        text = arguments[:_LONGEST].decode(errors="ignore").removeprefix("{").removesuffix("}")
    if project and (folder := project.rstrip("/")):
        text = text.replace(f"cd {folder} && ", "").replace(f"{folder}/", "")
    return " ".join(text.split())


def name_of(role: str, arguments: bytes | None, project: str | None = None) -> tuple[str, str]:
    """Such as `Read` and `src/app.py`. `arguments` are those of the call that the segment is, or answers."""
    prefix, _, tool = role.partition(":")
    if not tool or prefix not in ("tool", "call") or (arguments is None and prefix == "tool"):
        return role, ""
    return tool if prefix == "tool" else f"call {tool}", topic(arguments or b"", project)

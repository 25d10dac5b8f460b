"""Where a value stands in a document."""

import json
import re

Step = str | int


class JsonPath(tuple[Step, ...]):
    """A tuple of keys and indexes that prints as `$.items[0].name`."""

    __slots__ = ()

    def __str__(self) -> str:
        return "$" + "".join(map(_step_text, self))


ROOT = JsonPath()


_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,18})\]|\[("(?:[^"\\]|\\.)*")\]""")


def parse_path(text: str) -> JsonPath | None:
    """The path that prints as `text`, if there is one. A bare name is a key of the root."""
    if not text.startswith("$"):
        return JsonPath([text]) if text.isidentifier() else None if text else ROOT
    steps: list[Step] = []
    at = 1
    while match := _STEP.match(text, at):
        name, index, key = match.groups()
        try:
            steps.append(name or (int(index) if index else json.loads(key)))
        except ValueError:
            return None
        if name and not name.isidentifier():
            return None
        at = match.end()
    return JsonPath(steps) if at == len(text) else None


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _step_text(step: Step) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() else f"[{quoted(step)}]"

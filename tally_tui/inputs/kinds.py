"""The one detector: what kind of file this is, by its content."""

import json
import re
from enum import StrEnum
from pathlib import Path

CONFIG_NAME = "tally.toml"
_HEAD = 64 * 1024


class Kind(StrEnum):
    TEXT = "text"
    SEGMENTS = "segments"
    CONFIG = "toml"
    REPORT = "report"
    DIGEST = "digest"
    SEAL = "seal"


_FIRST_LINE = re.compile(r"tally-(plan|digest|seal) v")
_BY_FIRST_LINE = {"plan": Kind.REPORT, "digest": Kind.DIGEST, "seal": Kind.SEAL}

_TOML_START = re.compile(r"""(?:[ \t\r]*(?:#.*)?\n)*+[ \t]*(?:\[+\s*([\w.-]+)\s*\]|["']?([\w-]+)["']?[ \t]*=)""")
_SEGMENT_TABLE = re.compile(r"^[ \t]*(?:\[\[ *segments? *\]\]|segment *= *\[)", re.MULTILINE | re.IGNORECASE)
_CONFIG_KEYS = {"window", "reserve", "truncate", "counter", "vocab", "compat", "pools", "segment", "verify"}

_FIRST_RECORD = re.compile(r'\s*\[?\s*(\{)\s*"(\w+)"')
_SEGMENT_KEYS = {"role", "priority", "text", "pool", "score"}


def detect(path: Path, data: bytes) -> Kind:
    """A broken file is still of its kind, so that its reader can say what is wrong with it."""
    # Without the NULs, UTF-16 is recognized too, and is then refused by name.
    head = data[:_HEAD].replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    if match := _FIRST_LINE.match(head):
        return _BY_FIRST_LINE[match[1]]
    if path.name.lower() == CONFIG_NAME or _is_config(path, head):
        return Kind.CONFIG
    return Kind.SEGMENTS if _is_segment_list(head) else Kind.TEXT


def _is_config(path: Path, head: str) -> bool:
    start = _TOML_START.match(head)
    if start is None:
        return False
    ours = path.suffix.lower() == ".toml" and (start[1] or start[2]) in _CONFIG_KEYS
    return ours or (path.suffix.lower() != ".py" and _SEGMENT_TABLE.search(head) is not None)


def _is_segment_list(head: str) -> bool:
    start = _FIRST_RECORD.match(head)
    if start is None:
        return False
    try:
        record, _ = json.JSONDecoder().raw_decode(head, start.start(1))
    except (ValueError, RecursionError):
        return start[2] in _SEGMENT_KEYS
    keys = {key.lower() for key in record}
    return "text" in keys or {"role", "priority"} <= keys

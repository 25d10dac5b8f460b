"""The one detector: what kind of file this is, by its content."""

import json
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

from tally_tui.inputs.disk import InputError

CONFIG_NAME = "tally.toml"
HEAD_BYTES = 256 * 1024


class Kind(StrEnum):
    TEXT = "text"
    SEGMENTS = "segments"
    CONFIG = "toml"
    REPORT = "report"
    DIGEST = "digest"
    SEAL = "seal"
    REQUEST = "request"
    LOG = "log"
    FRAMES = "frames"
    EVIDENCE = "evidence"
    STREAM = "stream"
    #: JSON of no shape that we know. It is read as text, with a warning.
    OTHER_JSON = "other-json"


#: The engine's own names, spelled out so that no command loads `tally_engine.chat` before it must.
REQUEST_FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini", "sharegpt")
LOG_FORMATS = ("claude-code", "codex")
#: What `--format` takes.
FORMATS = (
    {str(kind): kind for kind in Kind if kind is not Kind.OTHER_JSON}
    | dict.fromkeys(REQUEST_FORMATS, Kind.REQUEST)
    | dict.fromkeys(LOG_FORMATS, Kind.LOG)
)

_FIRST_LINE = re.compile(r"tally-(plan|digest|seal) v")
_BY_FIRST_LINE = {"plan": Kind.REPORT, "digest": Kind.DIGEST, "seal": Kind.SEAL}

_TOML_START = re.compile(r"""(?:[ \t\r]*(?:#.*)?\n)*+[ \t]*(?:\[+\s*([\w.-]+)\s*\]|["']?([\w-]+)["']?[ \t]*=)""")
_SEGMENT_TABLE = re.compile(r"^[ \t]*(?:\[\[ *segments? *\]\]|segment *= *\[)", re.MULTILINE | re.IGNORECASE)
_CONFIG_KEYS = {"window", "reserve", "truncate", "counter", "vocab", "compat", "pools", "segment", "verify"}

_SSE_START = re.compile(r"\s*(?:data|event|id|retry)?:")
_JSON_START = re.compile(r"\s*[\[{]")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Possessive, or a long run of white space would be tried at every split.
_FIRST_RECORD = re.compile(r'\s*+\[?\s*+(\{)\s*"(\w+)"')
_SEGMENT_KEYS = {"priority", "text", "pool"}
_REQUEST_KEYS = {"messages", "contents", "conversations", "input", "model", "role"}
_TELLING_KEY = re.compile(f'"(?:{"|".join(_REQUEST_KEYS | _SEGMENT_KEYS)})"\\s*:')


def detect(path: Path, start: bytes, document: Callable[[], Any]) -> Kind:
    """`start` is the file's first bytes. Only where they do not tell is its whole JSON asked of `document`.

    A broken file is still of its kind, so that its reader can say what is wrong with it.
    """
    # Without the NULs, UTF-16 is recognized too, and is then refused by name.
    plain = start.replace(b"\0", b"").lstrip(b"\xff\xfe")
    head = plain.decode(errors="ignore").lstrip("\ufeff")
    if match := _FIRST_LINE.match(head):
        return _BY_FIRST_LINE[match[1]]
    if path.name.lower() == CONFIG_NAME or _is_config(path, head):
        return Kind.CONFIG
    if _SSE_START.match(head):
        from tally_tui.inputs.recordings import looks_like_recording

        return Kind.STREAM if looks_like_recording(start) else Kind.TEXT
    if _is_segment_list(head):
        return Kind.SEGMENTS
    named_json = path.suffix.lower() in _JSON_SUFFIXES
    return _json_kind(plain, head, named_json, document) if named_json or _JSON_START.match(head) else Kind.TEXT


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
        return False
    keys = {key.lower() for key in record}
    # A Responses request has a `text` too: the format of its answer.
    return ("text" in keys and keys.isdisjoint(_REQUEST_KEYS - {"role"})) or {"role", "priority"} <= keys


def _json_kind(start: bytes, head: str, named_json: bool, document: Callable[[], Any]) -> Kind:
    from tally_engine import chat
    from tally_engine.wire.audit import looks_like_envelopes
    from tally_engine.wire.rows import looks_like_evidence

    if chat.detect_log(start):
        return Kind.LOG
    if not head.strip():
        return Kind.TEXT
    try:
        parsed = document()
    except InputError as error:
        if named_json or (head.lstrip()[1:].lstrip()[:1] in '{"' and _TELLING_KEY.search(head)):
            raise InputError(f"{error} (`--format text` reads it as plain text)") from None
        return Kind.TEXT
    items = parsed if isinstance(parsed, list) else [parsed]
    if chat.detect_format(parsed):
        return Kind.REQUEST
    if looks_like_envelopes(items):
        return Kind.FRAMES
    if items and isinstance(items[0], dict) and isinstance(items[0].get("text"), str):
        return Kind.SEGMENTS
    return Kind.EVIDENCE if looks_like_evidence(items) else Kind.OTHER_JSON

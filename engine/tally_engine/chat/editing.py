"""A copy of a JSON document with some values changed or removed. What is untouched is shared."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tally_engine.chat.json_values import Path

_GONE = object()


class _Edits(dict[str | int, Any]):
    """By key: `_GONE`, a new value, or the edits further down."""


def edited(document: Any, removed: Iterable[Path], changed: Mapping[Path, object]) -> Any:
    """A list or object inside the document that loses all it held goes too."""
    root = _Edits()
    for path, value in (*changed.items(), *((path, _GONE) for path in removed)):
        node = root
        for key in path[:-1]:
            if key not in node:
                node[key] = _Edits()
            node = node[key]
            if not isinstance(node, _Edits):
                break
        else:
            node[path[-1]] = value
    result = _apply(document, root)
    if isinstance(result, dict):
        # Callers append to the messages of the result, which must not reach the original.
        return {key: value.copy() if isinstance(value, list) else value for key, value in result.items()}
    return result


def _apply(value: Any, edits: _Edits) -> Any:
    if isinstance(value, str):
        # ShareGPT holds its tools as JSON in a string.
        return json.dumps(_apply(json.loads(value), edits), ensure_ascii=False)
    copy = value.copy()
    for key, edit in edits.items():
        copy[key] = (_apply(value[key], edit) or _GONE) if isinstance(edit, _Edits) else edit
    if isinstance(copy, list):
        return [child for child in copy if child is not _GONE]
    return {key: child for key, child in copy.items() if child is not _GONE}

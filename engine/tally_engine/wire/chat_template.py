"""Rendering a model's chat template with the settings, filters and globals that transformers gives it."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

from tally_engine.wire.errors import TemplateError
from tally_engine.wire.json_wire import JsonObject

if TYPE_CHECKING:
    import jinja2

#: Where a message may hold its reasoning. Templates read the first two.
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def render_template(source: str, messages: Iterable[JsonObject], variables: Mapping[str, Any]) -> str:
    try:
        # A template is a stranger's code, so it gets a copy that holds nothing but JSON's types.
        context = json.loads(json.dumps({**variables, "messages": [_normalized(m) for m in messages]}))
        return _compile(source).render(context)
    # Besides Jinja's own errors, a template's expressions raise whatever Python does.
    except Exception as error:
        line = f" at its line {error.lineno}" if hasattr(error, "lineno") else ""
        raise TemplateError(f"the chat template failed{line}: {' '.join(str(error).split())}") from error


def _normalized(message: JsonObject) -> dict[str, Any]:
    present = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in present:
            return {"thinking": present[key]} | present | {"reasoning_content": present[key]}
    return present


@lru_cache(maxsize=8)
def _compile(source: str) -> "jinja2.Template":
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes no output."""

        def __init__(self, environment: "jinja2.Environment") -> None:
            super().__init__(environment)
            self.tags = {"generation"}

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), True), lineno=line)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_format_now)
    return environment.from_string(source)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would sort the keys and escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)

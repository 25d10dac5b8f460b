"""Where a value stands in a document."""

import json

Step = str | int


class JsonPath(tuple[Step, ...]):
    """A tuple of keys and indexes that prints as `$.items[0].name`."""

    __slots__ = ()

    def __str__(self) -> str:
        return "$" + "".join(map(_step_text, self))


ROOT = JsonPath()


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _step_text(step: Step) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() else f"[{quoted(step)}]"

"""What programs may rely on. A line of interface.txt may be added, but never changed or removed."""

import dataclasses
import enum
import inspect
from importlib import import_module
from pathlib import Path

import click

from tally_tui.cli import tally

PINNED = Path(__file__).with_name("interface.txt")


def parameters(function):
    bare = [
        parameter.replace(
            annotation=parameter.empty, default=parameter.empty if parameter.default is parameter.empty else ...
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "…")


def describe(name, value):
    if inspect.isfunction(value):
        yield name + parameters(value)
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, enum.Enum):
        yield f"{name}: {' '.join(f'{member.name}={member.value!r}' for member in value)}"
    else:
        own = [base for base in value.__mro__ if base.__module__.startswith("tally_engine")]
        yield name + (parameters(value.__init__) if inspect.isfunction(value.__init__) else "")
        members = {member for base in own for member in (*vars(base), *vars(base).get("__annotations__", ()))}
        members |= {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()
        for member in sorted(member for member in members if not member.startswith("_")):
            attribute = getattr(value, member, None)
            yield f"{name}.{member}" + (
                parameters(attribute) if inspect.isroutine(attribute) and callable(attribute) else ""
            )


def interface():
    for package in ("tally_engine", "tally_engine.chat", "tally_engine.wire", "tally_engine.stream"):
        module = import_module(package)
        for name in module.__all__:
            yield from describe(f"{package}.{name}", getattr(module, name))
    context = click.Context(tally)
    for name in tally.list_commands(context):
        flags = (flag for param in tally.get_command(context, name).params for flag in param.opts if flag[0] == "-")
        yield f"tally {name} {' '.join(sorted(flags))}".rstrip()


def test_the_public_names_and_flags_are_the_pinned_ones():
    assert list(interface()) == PINNED.read_text(encoding="utf-8").splitlines()

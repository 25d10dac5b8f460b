"""`completion`."""

import click
from click.shell_completion import shell_complete


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    For bash, put this in ~/.bashrc: eval "$(tally completion bash)"
    """
    shell_complete(ctx.find_root().command, {}, "tally", "_TALLY_COMPLETE", f"{shell}_source")

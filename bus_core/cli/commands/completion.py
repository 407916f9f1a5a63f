import click
from click.shell_completion import shell_complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script for shell completion.

    It completes commands, options, topics and subscriptions.
    Put the line for your shell in its start-up file.

    \b
    eval "$(bus completion bash)"
    eval "$(bus completion zsh)"
    bus completion fish | source
    """
    shell_complete(ctx.find_root().command, {}, "bus", "_BUS_COMPLETE", f"{shell}_source")

"""The `teei` command."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from teei.stack import home, terminal
from teei.stack.errors import StackError
from teei.stack.up import Stack
from teei.verify import rig

PORT = click.IntRange(1, 65535)

data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=home.DEFAULT,
    help="Folder for the stack's data, secrets and logs.",
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        terminal.interrupt_on_any_stop_signal()
        try:
            return super().invoke(ctx)
        except (StackError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="teei")
def main() -> None:
    """Scheduled jobs for Django and Celery that take effect once."""


@main.command()
@click.option("--port", type=PORT, default=8000, help="Port of the site and its admin.")
@click.option("--flower-port", type=PORT, default=5555, help="Port of Flower.")
@data_option
def up(port: int, flower_port: int, data: Path) -> None:
    """Run the whole site on this machine.

    Starts a private PostgreSQL unless DATABASE_URL is set, and a private Redis unless REDIS_URL is.
    """
    try:
        Stack(home.Home(data), port, flower_port).run()
    except KeyboardInterrupt:
        terminal.say("Stopped.")


@main.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@data_option
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(data: Path, arguments: tuple[str, ...]) -> None:
    """Run a manage.py command against the running stack."""
    os.execve(sys.executable, [sys.executable, "-m", "django", *arguments], home.Home(data).environment())


@main.command()
def verify() -> None:
    """Cause three faults on real processes, and count the effects.

    Uses throwaway servers and takes under a minute. Exits with 1 if a count is wrong.
    """
    report = rig.verify()
    click.echo(f"\n{report}")
    if not report.is_right:
        raise click.ClickException("A count is wrong. Please report it, with the table above.")


if __name__ == "__main__":
    main()

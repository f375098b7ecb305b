"""The `mfnode` command. A command imports its libraries when it runs, so that --help is quick."""

import gc
import logging
import pkgutil
from importlib import import_module
from typing import Any

import click

from mfnode.errors import UserError
from mfnode.interrupts import INTERRUPTED_STATUS, run_interruptibly
from mfnode.process_exit import exit_process


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:  # click would exit with status 1
            ctx.exit(INTERRUPTED_STATUS)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mfnode")
def commands() -> None:
    """Train mean-field neural ODEs, and test the rates that the paper proves."""
    log = logging.getLogger("mfnode")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


for _module in pkgutil.iter_modules(__path__):
    for _command in vars(import_module(f"{__name__}.{_module.name}")).values():
        if isinstance(_command, click.Command):
            commands.add_command(_command)


def main() -> None:
    # The imports make a million objects that live to the end. Scanning them is a fifth of a short job.
    gc.set_threshold(200_000)
    status = run_interruptibly(lambda: commands(prog_name="mfnode"))
    gc.freeze()
    exit_process(status)

"""Commands that set up, run and tidy the workflow."""

import os
import sys
from pathlib import Path

import click

import mfnode
from mfnode.provenance import PROJECT

FOLDER = click.Path(path_type=Path, file_okay=False)


class _ForwardingCommand(click.Command):
    """Takes its arguments unparsed. Click would drop the `--` that comes before Snakemake's targets."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_help = not set(ctx.help_option_names).isdisjoint(args)
        return super().parse_args(ctx, ["--help"] if is_help else ["--", *args])


@click.command(cls=_ForwardingCommand)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def run(options: tuple[str, ...]) -> None:
    """Run the workflow in this directory. OPTIONS go to Snakemake.

    It reads config.yaml or config.yml here if there is one, and otherwise runs the whole reproduction. The
    shipped configs and profiles can be named as in a checkout: --configfile config/smoke.yaml, --profile
    profiles/slurm. It uses all cores, unless an option or a profile gives --cores or --jobs.
    """
    os.execv(sys.executable, [sys.executable, "-P", str(PROJECT / "workflow/main.py"), *options])


@click.command()
@click.argument("folder", type=FOLDER, default=".")
def clean(folder: Path) -> None:
    """Delete unfinished and outdated work under a folder."""
    click.echo(f"Freed {mfnode.clean(folder) / 1e6:,.0f} MB")

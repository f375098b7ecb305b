"""The command that writes a project's config."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option("--problem", metavar="FILE.py:NAME", help="A function that returns an mfnode.Problem.")
@click.option(
    "--table", type=click.Path(path_type=Path), help="Rows to learn from, in place of a problem's law."
)
@click.option("--target", multiple=True, metavar="NAME", help="The table's column to predict. Repeatable.")
@click.option("--minutes", type=float, help="How long `mfnode run` may take.  [default: 10]")
@click.option("--cores", type=int, help="The cores that it will be given.  [default: 2]")
@click.option(
    "--set", "pairs", multiple=True, metavar="KEY=VALUE", help="A key of a run spec to keep. Repeatable."
)
def init(
    folder: Path,
    problem: str | None,
    table: Path | None,
    target: tuple[str, ...],
    minutes: float | None,
    cores: int | None,
    pairs: tuple[str, ...],
) -> None:
    """Write a config.yaml, with every study sized to your problem.

    A pilot of at most a minute measures the problem. With no option there is no pilot, and the config is a
    starter to edit by hand.
    """
    from mfnode.pilot import api
    from mfnode.spec.yaml_io import parse_assignments

    settings = parse_assignments(pairs)
    path = api.init(
        folder,
        problem,
        table=table,
        target=target,
        minutes=minutes,
        cores=cores,
        settings=settings,
        progress=True,
    )
    place = "" if folder == Path() else f", in {folder}"
    click.echo(f"Wrote {path}. Read it, then{place}: mfnode run --cores {cores or api.CORES}")

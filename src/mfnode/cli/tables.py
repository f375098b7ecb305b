"""The commands for a user's own table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mfnode.paths import resolve_path

_FILE = click.Path(path_type=Path)
_READING = [
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the file leaves it open."
    ),
    click.option("--date-format", metavar="FORM", help="The form of the dates, such as %d/%m/%Y."),
    click.option("--sheet", metavar="NAME", help="The worksheet, where a workbook has several."),
    click.option(
        "--missing",
        multiple=True,
        metavar="CODE",
        help="A code for a missing value, such as -999. Repeatable.",
    ),
    click.option(
        "--not-missing",
        multiple=True,
        metavar="CODE",
        help="A value that only looks like such a code. Repeatable.",
    ),
]


def _reading(command: Callable) -> Callable:
    """The options for a file that can be read in two ways."""
    for option in reversed(_READING):
        command = option(command)
    return command


@click.command()
@click.argument("table", type=_FILE)
@click.option(
    "--target", required=True, multiple=True, metavar="NAME", help="The column to predict. Repeatable."
)
@click.option("-o", "--output", required=True, type=_FILE, help="The model to write, as netCDF.")
@click.option(
    "--classify/--regress",
    default=None,
    help="Whether a numeric target is classes. Default: only if it is 0 and 1.",
)
@click.option(
    "--category", multiple=True, metavar="NAME", help="A column of numbers that are codes. Repeatable."
)
@click.option("--ignore", multiple=True, metavar="NAME", help="A column to leave out. Repeatable.")
@_reading
@click.option("--seed", default=0, show_default=True, help="Every random draw is a function of this.")
@click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Any key of a run spec. Repeatable.")
def fit(
    table: Path,
    target: tuple[str, ...],
    output: Path,
    classify: bool | None,
    category: tuple[str, ...],
    ignore: tuple[str, ...],
    seed: int,
    pairs: tuple[str, ...],
    **reading: Any,
) -> None:
    """Train on a table, with defaults that work.

    TABLE is delimited text, a workbook, Parquet or netCDF. To fill the gaps of a series, add --set data.time=COLUMN.
    """
    from mfnode.spec.yaml_io import parse_assignments

    settings = parse_assignments(pairs)
    from mfnode.tabular.models.fit import fit as fitted

    fitted(
        table,
        target[0] if len(target) == 1 else target,
        output,
        classify=classify,
        categories=category,
        ignore=ignore,
        seed=seed,
        settings=settings,
        progress=True,
        **reading,
    )
    click.echo(f"Wrote {output}", err=True)


@click.command()
@click.argument("model", type=_FILE)
@click.argument("table", type=_FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=_FILE,
    help="The table to write: .csv, .tsv, .xlsx, .parquet or .nc.",
)
@click.option("--code", type=_FILE, help="The Python file with the model's own problem or activation.")
@_reading
def predict(model: Path, table: Path, output: Path, code: Path | None, **reading: Any) -> None:
    """Add a `prediction` column to every row of a table.

    MODEL is any run. If it was trained on a table, columns are matched by name. If not, each row is a point.
    """
    from mfnode.tabular.reading.files import refuse_to_replace, write_table

    output_path = resolve_path(output)
    refuse_to_replace(output_path, *map(resolve_path, [model, table, *([code] if code else [])]))
    from mfnode.tabular.models.predict import predict as predicted

    found = predicted(model, table, code=code, **reading)
    write_table(found, output_path)
    click.echo(f"Wrote {len(found)} rows to {output}", err=True)

"""Commands on single runs and studies."""

import os
from pathlib import Path

import click

import mfnode
from mfnode.paths import resolve_path

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("spec", type=FILE)
@click.option(
    "-o", "--output", type=FILE, help="The run file.  [default: run.nc, unless it holds another spec's run]"
)
@click.option(
    "-n", "--dry-run", is_flag=True, help="Only check the spec, and estimate time, memory and disk."
)
def train(spec: Path, output: Path | None, dry_run: bool) -> None:
    """Train one run. It resumes if it was interrupted."""
    from mfnode.prices import runs
    from mfnode.spec import load_spec
    from mfnode.training.shapes import shape_of

    checked = load_spec(spec)
    if checked.code:  # which is tried now
        from mfnode.training.build import build

        shape = build(checked).priced_shape
    else:
        shape = shape_of(checked)
    click.echo(f"Estimate: {runs.checked(checked, shape)}")
    if not dry_run:
        from mfnode.store.origin import SpecOrigin
        from mfnode.training.train import train

        origin, name = SpecOrigin(resolve_path(spec), is_default_output=output is None), output or "run.nc"
        is_written = train(checked, resolve_path(name), progress=True, origin=origin)
        click.echo(f"Wrote {name}" if is_written else f"{name} is up to date")


@click.command()
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("-o", "--output", type=FILE, help="A netCDF file for the distances. Default: print them.")
@click.option("--order", type=click.IntRange(1, 2), default=2, show_default=True, help="q of W_q^T.")
@click.option(
    "--sliced", is_flag=True, help="A sliced lower estimate, for clouds too large to solve exactly."
)
@click.option("--dask", help="threads, local, slurm, or a scheduler's address.")
@click.option("--workers", type=click.IntRange(1), help="Threads or Dask workers. Default: the cores.")
def distance(
    a: Path, b: Path, output: Path | None, order: int, sliced: bool, dask: str | None, workers: int | None
) -> None:
    """The Wasserstein distance (17) between two runs, along s."""
    from mfnode.pipeline.scheduler import scheduler

    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # POT would import each, and this needs none
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    with scheduler(dask, workers):
        result = mfnode.distance(a, b, output, order=order, sliced=sliced)
    click.echo(f"Wrote {output}" if output else result.to_dataframe().unstack("replicate").to_string())


@click.command()
@click.argument("study", type=FILE)
@click.option("--error", type=float, required=True, help="The mean squared error of the cost to reach.")
@click.option("-o", "--output", type=FILE, help="A YAML file for the run spec.")
def plan(study: Path, error: float, output: Path | None) -> None:
    """The cheapest run expected to reach an error."""
    result = mfnode.plan(study, error, output)
    click.echo(result.to_dataframe().to_string(float_format="{:.3g}".format))
    click.echo(
        "low and high bound the expected error. work is N1 N2 S / h, and seconds is for one replicate on one core."
    )
    if result.attrs["extrapolates"]:
        click.echo(f"This plan extrapolates: {result.attrs['extrapolates']}.")
    if output:
        click.echo(f"Wrote {output}")

"""Commands about the optimum: find it, and test whether a run has reached it."""

from pathlib import Path

import click

import mfnode
from mfnode.paths import resolve_path

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("spec", type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="The optimum's file.  [default: optimum.nc, unless it holds another spec's optimum]",
)
def optimum(spec: Path, output: Path | None) -> None:
    """Find the optimal control, with an error bar."""
    from mfnode.spec import load_spec
    from mfnode.store.datasets import save_result
    from mfnode.store.origin import SpecOrigin

    origin, name = SpecOrigin(resolve_path(spec), is_default_output=output is None), output or "optimum.nc"
    origin.require_replaceable(path := resolve_path(name), load_spec(spec))
    found = mfnode.optimum(spec, path)
    save_result(found.assign_attrs(origin.get_attributes(path)), path)
    click.echo(f"The optimum's cost is {found['cost_train'].item():.6g} ± {found['cost_error'].item():.2g}.")
    click.echo(f"It is {found.attrs['method']}.")
    click.echo(f"Wrote {name}")


@click.command()
@click.argument("run", type=FILE)
@click.option("--spec", type=FILE, help="The run's spec. Needed if it names your own code.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each replicate's diagnostics.")
def certify(run: Path, spec: Path | None, verbose: bool) -> None:
    """Say whether a run ended stationary, and why."""
    found = mfnode.certify(run, spec)
    click.echo(f"{found.attrs['verdict']}: {found.attrs['reason']}")
    if verbose:
        click.echo("\n" + found.to_dataframe().to_string(na_rep="not applicable") + "\n")
        for name, array in found.items():
            click.echo(f"{name}: {array.attrs['long_name']}")

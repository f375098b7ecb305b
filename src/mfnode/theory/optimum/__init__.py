"""The control nu* that minimises J^sigma, by the first of four routes that applies and passes its own checks.

closed form   a problem's `exact.py`
gaussian.py   h is quadratic in a: any p, any noise, no sampling
grid.py       p up to 3: no sampling
particles.py  any problem

What is found depends on the problem, its data, the prior, the ODE and sigma. No route reads a clock.
"""

from pathlib import Path

import xarray as xr

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.provenance import canonical
from mfnode.spec import AnySpec, load_spec
from mfnode.store import attribute_digest
from mfnode.store.checks import require_replaceable
from mfnode.store.datasets import open_result, save_result
from mfnode.store.schema import stamp
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum import files
from mfnode.theory.optimum.law import Law
from mfnode.theory.optimum.routes import find, of_spec
from mfnode.training.build import build
from mfnode.userfiles import blaming_their_line

__all__ = ["Law", "NotFound", "find", "optimum"]


def optimum(spec: AnySpec, output: str | Path | None = None) -> xr.Dataset:
    """The control that minimises J^sigma on the spec's training data: those of replicate 0, if they are drawn.

    It chooses its own particles, steps and times. If it cannot find an optimum and check it, it raises a
    `UserError` that says why.

    Args:
        spec: a run spec, as a YAML file or a mapping.
        output: a netCDF file to write as well.

    Returns:
        A run with `s = inf` and `weight`, with `cost_train`, `entropy`, `spread`, the errors `cost_error` and
        `spread_error`, and the attribute `method`.
    """
    checked = load_spec(spec)
    if not checked.training.sigma:
        raise UserError("training.sigma: the optimum is a Gibbs measure, which needs noise. Set it above 0.")
    if output is not None:
        output = resolve_path(output)
        _require_replaceable(
            output, *checked.files, *([resolve_path(spec)] if isinstance(spec, str | Path) else [])
        )
    with blaming_their_line():
        built = build(checked)
        built.shape.require_fit(checked)
        dataset = files.found(built, of_spec(built))
    dataset = dataset.assign_attrs(stamp("run", spec=canonical(checked.resolved())))
    digests = attribute_digest.compute_digests(dataset.attrs)[:1, None]
    dataset[attribute_digest.NAME] = (
        attribute_digest.DIMENSIONS,
        digests,
        {"long_name": attribute_digest.LONG_NAME},
    )
    if output is not None:
        save_result(dataset, output)
    return dataset


def _require_replaceable(output: Path, *inputs: str | Path) -> None:
    """An optimum has the content of a run, but must not take the place of one that was trained."""
    require_replaceable(output, "run", *inputs)
    try:
        with open_result(output, "run") as old:
            is_trained = "weight" not in old
    except UserError:  # there is none, or it is damaged
        return
    if is_trained:
        raise UserError(f"{output} is a trained run. Give another name for the output, or delete it first.")

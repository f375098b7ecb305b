"""Proposition 37: the error of finitely many layers."""

from typing import Literal

import numpy as np
import xarray as xr
from pydantic import PositiveInt

from mfnode.errors import UserError
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts, ladders
from mfnode.studies.base import Files, Need, Sizes, Study, final, lean, stacked
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses

FINER = 4  # how many times the finest level's layers a reference needs
MARGIN = 0.25


class Depth(Study):
    """The squared distance from each particle to its twin in a much deeper network, in the worst layer."""

    kind: str = "depth"
    title = "The squared error of finitely many layers falls as Δt², or more slowly from a rough start"
    source = "Proposition 37"
    statement = (
        r"\sup_{k, l}\, \mathbb{E}\,|\hat\theta^i_{l,k} - \tilde\theta^i_{s_l,t_k}|^2 \le c\, "
        r"\left(1 + \max_l\, (s_l - s_{l-1})\right) \Delta t^{2 (\alpha \wedge \beta \wedge 1)} "
        r"\left(1 + \int_0^T \mathbb{E}\,|\tilde\theta^i_{s_l,t}|^2\, dt\right)"
    )
    where = (
        "Here α is the Hölder exponent in t of the start and of φ, β is the order of the layers' "
        "integrator, and ∧ takes the least."
    )
    ours = (
        "We take the supremum over layers at the end of training, and not over its steps too.",
        "A coupled network with many more layers stands in for the ODE.",
    )
    theorem = hypotheses.PROPOSITION_37
    levels: Sizes = (2, 4, 8, 16)
    """n."""
    reference: PositiveInt = 256
    """Layers of the reference. Each level must divide it."""
    start: Literal["constant", "rough"] = "constant"
    """How the start depends on t. `rough` adds a function of Hölder exponent α = 1/2, so that the slope is 1."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if spec.problem.predicts == "paths":
            raise UserError(
                "the layers of `interpolation` are its data's cells, so they cannot be refined alone. Remove the study."
            )
        if any(self.reference % level or self.reference == level for level in self.levels):
            raise UserError(
                f"each level must be a proper divisor of the reference's {self.reference} layers."
            )
        if self.start == "rough" and self.reference.bit_count() > 1:
            raise UserError("a rough start needs powers of two. Change levels and reference.")
        kind = "rough" if self.start == "rough" else "run"
        return {
            f"layers={n}": Need(kind, lean(spec, {"network.layers": n}))
            for n in (*self.levels, self.reference)
        }

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        horizon, alpha = spec.network.horizon, 0.5 if self.start == "rough" else 1.0
        reference = _trained(files[f"layers={self.reference}"])
        in_worst, in_l2 = [], []
        for n in self.levels:
            theta, stride = _trained(files[f"layers={n}"]), self.reference // n
            by_layer = _squared(theta - reference[:, ::stride])
            in_worst.append(by_layer[:, int(by_layer.mean("replicate").argmax("t"))])
            in_l2.append(
                horizon * _squared(theta[:, np.arange(self.reference) // stride] - reference).mean("t")
            )

        # A level's error goes as dt^alpha, and the reference's own is taken off it.
        dt = horizon / np.array(self.levels)
        placed = {"dt_placed": ("dt", (dt**alpha - (horizon / self.reference) ** alpha) ** (1 / alpha))}
        axes = {"dt": "layer width Δt", "dt_placed": "layer width Δt, less the reference's"}
        worst = stacked(in_worst, "dt", dt).assign_coords(placed)
        worst = found.keep("on_grid", worst, "squared coupled error in the worst layer", **axes)
        found.keep("in_l2", stacked(in_l2, "dt", dt), "squared coupled error in L² over t")

        floor = doubts.rounding_floor(found.constants, float(_squared(reference).mean()), spec.training.step)
        doubt = doubts.rounded_away(found.constants, worst, floor)
        if self.reference < FINER * self.levels[-1]:
            doubt = Doubt("The reference is too near the finest level", {"reference": FINER * self.reference})
        finer = {"levels": ladders.finer(self.levels, 4), "reference": 4 * self.reference}
        found.slope("on_grid", "dt_placed", 2 * alpha, MARGIN, finer=finer, unless=doubt)
        found.slope("in_l2", "dt")
        found.plot(
            "dt",
            {"on_grid": "in the worst layer", "in_l2": "in L² over depth"},
            "squared error",
            slope=2 * alpha,
            caption="The coupled error against the layers' width. The proposition is about the worst layer.",
        )


def _trained(run: xr.Dataset) -> xr.DataArray:
    """The last particles [replicate, t, particle, param], with layers known by their position."""
    return final(run["theta"]).drop_vars("t", errors="ignore").astype(float).compute()


def _squared(apart: xr.DataArray) -> xr.DataArray:
    return (apart**2).sum("param", skipna=False).mean("particle", skipna=False)

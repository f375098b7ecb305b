"""Theorem 3: along the flow, J^sigma falls at the rate of the dissipation."""

import math

import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import estimates, verdicts
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import (
    Files,
    Need,
    Study,
    final,
    fractions,
    lean,
    on_population,
    plainly_trained,
    require_noise,
)
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses

_GRID_ERROR = 0.02
_SPENT = 1e-3  # the share of the first dissipation under which a grid cannot resolve what is left


class Descent(Study):
    """Both sides of identity (13). With noise they come from a Fokker-Planck grid, and the particles must
    follow that flow. Without noise they come from single steps of the particles themselves.

    The grid needs a `population` and p up to 3. With `training.sigma: 0` any problem will do.
    """

    kind: str = "descent"
    title = "The regularised cost falls at exactly the rate of the dissipation"
    source = "Theorem 3"
    statement = (
        r"-\frac{d}{ds} J^\sigma(\nu_s) = \int_0^T \int \left| \nabla_a \mathbf{h}_t + "
        r"\frac{\sigma^2}{2} \nabla_a \log \frac{\nu_{s,t}}{\gamma} \right|^2 \nu_{s,t}(da)\, dt"
    )
    ours = (
        "The theorem is for any flow. This is its identity (13) for the flow that training follows, (15).",
    )
    theorem = hypotheses.THEOREM_3

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if "velocity" in spec.training.stepper.keeps:
            raise UserError("the theorem's flow is overdamped. Remove training.scheme.")
        if not spec.training.sigma:
            return {"steps": Need("dissipation", lean(spec, {"network.blocks": 1}))}
        require_noise(spec)
        if not spec.init.is_prior or spec.training.anneals:
            raise UserError(
                "the flow starts at the prior, with one noise level. Remove init and training.sigma_start."
            )
        step, times = spec.training.step, fractions(spec, 8)
        fine = {"training.step": step / 4, "training.noise_step": step / 4, "network.blocks": 1}
        run = lean(on_population(spec, shape), fine, times)
        halves = {"network.particles": max(1, spec.network.particles // 2), "network.blocks": 2}
        return {
            "run": Need("run", run),
            "double_step": Need("run", run.changed({"training.step": step / 2})),
            "half_particles": Need("run", run.changed(halves)),
            "flow": Need("flow", plainly_trained(run), {"run": Need("run", run)}),
        }

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        if "steps" in files:
            _without_noise(spec, files["steps"], found)
        elif refusal := files["flow"].attrs.get("refusal"):
            found.untested("ratio", "descent to dissipation", Doubt(refusal), 1.0)
        else:
            flow, coarse = (files["flow"].isel(grid=index).compute() for index in (0, 1))
            too_coarse = _on_the_grid(flow, coarse, found)
            _particles_follow(spec, files, flow, coarse, too_coarse, found)


def _keep_both_sides(sides: xr.Dataset, found: Findings) -> tuple[xr.DataArray, xr.DataArray]:
    descent = found.keep("descent", sides["descent"], "descent of the cost", s="training time s")
    dissipation = found.keep("dissipation", sides["dissipation"], "dissipation")
    found.plot(
        "s",
        {"descent": "descent of the cost", "dissipation": "dissipation"},
        "rate",
        "logy" if (descent.mean(set(descent.dims) - {"s"}) > 0).all() else "linear",
        caption="The two sides of the identity: one from differences of the cost, the other from the adjoint.",
        roles={"dissipation": "exact"},
    )
    return descent, dissipation


def _without_noise(spec: Spec, steps: xr.Dataset, found: Findings) -> None:
    descent, dissipation = _keep_both_sides(steps, found)
    found.keep("cost", steps["cost"], "training cost")
    doubt, turn = None, math.nan
    if dissipation.mean() * spec.training.step > 1e-12 * abs(steps["cost"]).mean():
        turn = float(steps["turn"].sum() / dissipation.sum())
    else:
        doubt = Doubt("Training starts where the drift vanishes", {"init.shift": 1})
    estimate = estimates.ratio(descent.sum("s"), dissipation.sum("s"))
    unsure = doubts.too_noisy(estimate, verdicts.RESOLUTION / 8)
    if turn > verdicts.RESOLUTION / 2:
        shorter = doubts.shorter_step(spec, 2 ** math.ceil(math.log2(4 * turn / verdicts.RESOLUTION)))
        unsure = Doubt("The drift changes too much within a step", shorter)
    found.identity(
        "ratio",
        "descent to dissipation, without noise",
        estimate,
        1.0,
        turn,
        "ds['descent'].sum() / ds['dissipation'].sum()",
        tests="learning",
        array="descent",
        unless=doubt,
        if_unsure=unsure,
    )


def _on_the_grid(flow: xr.Dataset, coarse: xr.Dataset, found: Findings) -> Doubt | None:
    """The row for the identity itself. It returns the doubt, if the grid cannot follow the flow."""
    descent, dissipation = _keep_both_sides(flow, found)
    ratio = descent / dissipation
    worst = int(abs(ratio - 1).where(dissipation >= _SPENT * dissipation[0], 0).argmax("s"))
    estimate = Estimate(float(ratio[worst]))
    # Theorem 3 is about the limit of fine grids, so a miss that refining is still removing refutes nothing.
    miss, coarser = (
        abs(estimate.value - 1),
        abs(float((coarse["descent"] / coarse["dissipation"])[worst]) - 1),
    )
    doubt = None
    if _GRID_ERROR < miss < 3 * abs(coarser - miss):
        cause = f"The grid is too coarse for this flow: refining it took the miss from {coarser:.1%} to {miss:.1%}"
        doubt = Doubt(cause, {"training.sigma": 0})
    found.row(
        "worst ratio",
        "descent to dissipation, on the grid",
        estimate,
        1.0,
        verdicts.identity(estimate, 1.0, _GRID_ERROR),
        _GRID_ERROR,
        f"(ds['descent'] / ds['dissipation'])[{worst}]",
        array="descent",
        if_missed=doubt,
        if_unsure=Doubt("The flow does not move", {"training.sigma": 0, "init.shift": 1}),
    )
    return doubt


def _fall(cost: xr.DataArray) -> xr.DataArray:
    """How far the cost is under its first value, on average over the later checkpoints and over any blocks."""
    fall = cost.isel(s=0, drop=True) - cost.isel(s=slice(1, None)).mean("s")
    return fall.mean("block") if "block" in fall.dims else fall


def _particles_follow(
    spec: Spec, files: Files, flow: xr.Dataset, coarse: xr.Dataset, too_coarse: Doubt | None, found: Findings
) -> None:
    found.keep("objective", flow["objective"], "regularised cost on the grid")
    found.keep("cost", flow["cost"], "cost on the grid")
    cost = found.keep("particle_cost", files["run"]["cost_train"], "cost of the particles")
    fall, expected = estimates.mean(_fall(cost)), float(_fall(flow["cost"]))
    # Each bias is of first order or more, so a run or a grid that is twice as coarse adds it again.
    others = [float(_fall(files[name]["cost_train"]).mean()) for name in ("double_step", "half_particles")]
    in_grid = 2 * abs(float(_fall(coarse["cost"])) - expected) + _GRID_ERROR * abs(expected)
    found.identity(
        "mean fall",
        "the particles' cost, against the flow's",
        fall,
        expected,
        2 * sum(abs(other - fall.value) for other in others) + in_grid,
        "(ds['particle_cost'].isel(s=0) - ds['particle_cost'].isel(s=slice(1, None)).mean('s')).mean()",
        tests="learning",
        array="particle_cost",
        if_missed=too_coarse,
    )
    if flow["entropy"].notnull().all():
        objective = cost + spec.training.sigma**2 / 2 * flow["entropy"]
        found.keep("particle_objective", objective, "regularised cost of the particles")
        found.row(
            "fall",
            "the particles' regularised cost, against the integrated dissipation",
            estimates.mean(objective.isel(s=0) - final(objective)),
            float(flow["dissipated"][-1]),
            recipe="(ds['particle_objective'].isel(s=0) - ds['particle_objective'].isel(s=-1)).mean()",
        )
        found.notes.append(
            "The particles' entropy is a nearest-neighbour estimate, whose bias is not bounded "
            "here, so the fall of their regularised cost has no verdict."
        )
    curves = found.curves(
        particle_objective="particles, with entropy",
        objective="grid, with entropy",
        particle_cost="particles",
        cost="grid",
    )
    caption = (
        "The cost of the trained particles, beside that of the flow on the grid, which has no particles."
    )
    found.plot("s", curves, "cost", "linear", caption=caption, roles={"objective": "exact", "cost": "exact"})

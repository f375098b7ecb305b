"""Theorem 6(ii): long training reaches the Gibbs optimum."""

import math
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat

from mfnode.measures import estimates, verdicts
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Study, final, fractions, lean, on_population, optimum_of
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import About, Findings
from mfnode.theory.hypotheses import THEOREM_6

RELAXATIONS = 6  # times in which the slowest mode shrinks by e: training for so many is advised
LEAST_PARTICLES = 8  # below which halving them does not show their bias
_REMEMBERED = 0.1  # the share of a change of start that a settled run may still show


def _spread(run: xr.Dataset, horizon: float) -> xr.DataArray:
    """The integral over t of the trace of the particles' covariance."""
    theta = run["theta"].astype(float)
    return horizon * theta.var("particle", ddof=min(1, theta.sizes["particle"] - 1)).sum("param").mean("t")


def _other_start(spec: Spec, shape: Shape, deviations: float) -> dict[str, list[float]]:
    """Some of the prior's deviations away along every parameter, and half as wide."""
    kappa = np.array(shape.per_parameter(spec.prior.kappa, "prior.kappa"))
    shift = np.array(shape.per_parameter(spec.init.shift, "init.shift"))
    scales = shape.per_parameter(spec.init.scale, "init.scale")
    return {
        "init.shift": (shift + deviations * kappa**-0.5).tolist(),
        "init.scale": [scale / 2 or 0.5 for scale in scales],
    }


def _memory(spec: Spec, run: xr.Dataset, twin: xr.Dataset) -> Estimate:
    """The share of the gap between two starts that is left at the end: in the mean or the spread, whichever is more."""
    moved = (twin["theta"].astype(float) - run["theta"]).mean(("particle", "t")).compute()
    gaps = [(moved * moved.isel(s=0)).sum("param"), (_spread(twin, 1) - _spread(run, 1)).compute()]
    shares = [estimates.mean(final(gap) / start) for gap in gaps if (start := float(gap.isel(s=0).mean()))]
    if "velocity" in spec.training.stepper.keeps:  # a gap that swings may be passing through zero
        shares.append(Estimate(math.exp(-spec.training.friction * spec.training.time / 2)))
    most = max(shares, key=lambda share: abs(share.value))
    return Estimate(abs(most.value), most.error, most.replicates)


class Target(NamedTuple):
    """What a final value is held against."""

    expected: float
    scale: float  # it must be resolved to a tenth of this
    bias: float  # of finite steps and particles
    uncertainty: float  # the standard error of `expected`
    travelled: float  # how far from `expected` training began


class Gibbs(Study):
    """The cost and the spread at the end of a long run are held against those of the optimum, which is found by
    another route. A second start shows whether the run has forgotten where it began.

    The run takes a quarter of the spec's step. It needs a `population` and `training.sigma` above 0.
    """

    kind: str = "gibbs"
    title = "Training ends at the Gibbs measure that minimises the regularised cost"
    source = "Theorems 4 and 6"
    statement = (
        r"\mathbf{h}_t(a, \nu^\star, \mathcal{M}) + \frac{\sigma^2}{2} \log \nu^\star_t(a) + "
        r"\frac{\sigma^2}{2} U(a) \ \text{ is constant in } a"
    )
    ours = (
        "The theorem is about the law in continuous time. We allow for finite steps and particles by twice the "
        "change from doubling the step, plus twice the change from halving the particles.",
        "The virial ratio, which is 1 under any Gibbs measure, is our consequence of the statement.",
    )
    theorem = THEOREM_6
    deviations: PositiveFloat = Field(1, le=10**6)
    """How far the second start lies from the first along every parameter, in the prior's standard deviations."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        step = spec.training.step / 4
        fine = {"training.step": step, "training.noise_step": step, "network.blocks": 1}
        run = lean(on_population(spec, shape), fine, fractions(spec, 4))
        longer = lean(run, {"training.step": 2 * step})
        runs = {
            "run": run,
            "double_step": longer,
            "half_particles": lean(
                run, {"network": {"particles": max(1, spec.network.particles // 2), "blocks": 2}}
            ),
            "other_start": lean(longer, _other_start(spec, shape, self.deviations)),
        }
        references = {
            "optimum": optimum_of(spec, shape),
            "certificate": Need("certificate", run, {"run": Need("run", run)}),
        }
        return {name: Need("run", each) for name, each in runs.items()} | references

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        optimum, certificate = files["optimum"], files["certificate"]
        runs = [files[name] for name in ("run", "double_step", "half_particles")]
        memory = _memory(spec, files["double_step"], files["other_start"])
        found.row("memory of the start", "share of a change of start that is left at the end", memory)
        no_optimum = Doubt(optimum.attrs["refusal"]) if "refusal" in optimum.attrs else None

        costs = [run["cost_train"] for run in runs]
        cost = self._follow(found, "cost", "cost J", costs, optimum["cost_train"], optimum["cost_error"])
        # From the prior, the cost's fall is what was learnt, and the test must resolve that as well as the cost.
        from_prior = spec.init.is_prior
        cost = cost._replace(scale=min(cost.scale, cost.travelled))
        _test(found, "cost", cost, memory, no_optimum, tests="learning" if from_prior else "scaling")

        spreads, label = [_spread(run, spec.network.horizon) for run in runs], "variance of the particles"
        spread = self._follow(found, "spread", label, spreads, optimum["spread"], optimum["spread_error"])
        _test(found, "spread", spread, memory, no_optimum)

        for name, array in certificate.items():
            found.keep(str(name), array, array.attrs["long_name"])
        first, last = (float(found.arrays["spread"].isel(s=index).mean()) for index in (0, -1))
        bias = spread.bias / (last or math.nan) + 2 / spec.network.particles
        virial = Target(1.0, 1.0, bias, 0.0, travelled=1 + first / (last or math.nan))
        _test(found, "virial", virial, memory, None, ours=True)
        self._diagnostics(found, optimum["entropy"].values.item())
        found.notes += [
            f"The optimum is {optimum.attrs['method']}.",
            f"The run's certificate is “{certificate.attrs['verdict']}”. {certificate.attrs['reason']}",
        ]

    @staticmethod
    def _follow(
        found: Findings,
        name: str,
        label: str,
        runs: list[xr.DataArray],
        exact: xr.DataArray,
        error: xr.DataArray,
    ) -> Target:
        """Keep and plot a measure of the first run. The others are it with twice the step, and half the particles."""
        along, expected = found.keep(name, runs[0], label, s="training time s"), exact.values.item()
        if math.isfinite(expected):
            found.keep(f"{name}_optimum", xr.full_like(along["s"], expected), "optimum")
        found.plot(
            "s",
            found.curves(**{name: "particles", f"{name}_optimum": "optimum"}),
            label,
            "linear",
            caption=f"The {label} along training, which should level off at the optimum's.",
            roles={f"{name}_optimum": "exact"},
        )
        # Both biases are of first order, so doubling h or halving N2 adds about the bias again.
        bias = 2 * sum(abs(float(final(other).mean() - final(along).mean())) for other in runs[1:])
        travelled = abs(float(along.isel(s=0).mean()) - expected)
        return Target(expected, abs(expected), bias, error.values.item(), travelled)

    @staticmethod
    def _diagnostics(found: Findings, entropy: float) -> None:
        for name, label, exact in (
            ("gap", "primal-dual gap", 0.0),
            ("stein_p_value", "kernel Stein p-value", math.nan),
            ("entropy_gibbs", "entropy, Gibbs form", entropy),
            ("entropy_neighbours", "entropy, nearest neighbours", entropy),
        ):
            if found.arrays[name].notnull().all():
                estimate = estimates.mean(found.arrays[name])
                found.row("final value", label, estimate, exact, recipe=f"ds[{name!r}].mean()", array=name)


def _test(
    found: Findings, name: str, target: Target, memory: Estimate, doubt: Doubt | None, **about: Unpack[About]
) -> None:
    """The row for the final value of a stored array."""
    spec, array = found.constants.spec, found.arrays[name]
    if "s" in array.dims:
        estimate, of, recipe = (
            estimates.mean(final(array)),
            array.attrs["long_name"],
            f"ds[{name!r}].isel(s=-1).mean()",
        )
    else:
        estimate, of, recipe = estimates.mean(array), f"{name} ratio", f"ds[{name!r}].mean()"
    miss, allowed = estimate.value - target.expected, target.bias + 4 * target.uncertainty
    rescaled = Estimate(target.scale + miss, estimate.error, estimate.replicates)
    verdict, room = verdicts.identity(rescaled, target.scale, allowed), verdicts.RESOLUTION * target.scale

    if spec.network.particles < LEAST_PARTICLES:
        doubt = doubt or Doubt(
            "There are too few particles to estimate their bias", {"network.particles": 256}
        )
    if memory.value - 2 * memory.error > _REMEMBERED:
        doubt = doubt or _too_early(found, memory.value)
    transient = 3 * (memory.value + 2 * memory.error) * target.travelled
    if verdicts.identity(rescaled, target.scale, allowed + transient) != verdicts.CONTRADICTED:
        about["if_missed"] = _too_early(found, memory.value)

    if 4 * target.uncertainty > room / 2:
        about["if_unsure"] = Doubt(
            "The optimum is not known well enough. Raise training.sigma or prior.kappa"
        )
    elif target.bias > room / 2 > 0:
        about["if_unsure"] = doubts.too_coarse(spec, 4 * target.bias / room)
    else:
        about["if_unsure"] = doubts.too_noisy(estimate, (room - allowed) / 4)
    about |= {"unless": doubt, "array": name}
    found.row(
        "final value", of, estimate, target.expected, verdict, 4 * estimate.error + allowed, recipe, **about
    )


def _too_early(found: Findings, memory: float) -> Doubt:
    """Ask for `RELAXATIONS` at the rate that was seen, or at the prior's if hardly any was."""
    cause = f"Training has not settled: {min(memory, 1):.1%} of a change of start is still there at its end"
    relaxations: float = RELAXATIONS
    if 0 < memory < 0.9:
        seen = found.constants.spec.training.time / -math.log(memory)
        relaxations *= seen / doubts.relaxation_time(found.constants)
    return doubts.too_early(found.constants, relaxations, cause)

"""Theorem 7: propagation of chaos in the particles and in the samples, uniformly in training time."""

import math

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.distances import coupled, wasserstein
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts, ladders
from mfnode.studies.base import (
    Files,
    Need,
    Sizes,
    Study,
    Transport,
    final,
    independent,
    lean,
    second_moment,
    stacked,
)
from mfnode.studies.findings import GROWTH_MARGIN, Findings
from mfnode.studies.influence import PredictsItsConstant
from mfnode.theory import hypotheses

_FLOOR_REPLICATES = 8
_LONG = ("long", "long_reference")
_OURS = (
    "The theorem holds for any λ, but bounds the error uniformly in s only if λ > 0, so we count that among "
    "its hypotheses.",
    "A coupled run with more particles or samples stands in for the limit.",
)


class _Chaos(Study):
    source = "Theorem 7"
    statement = (
        r"\int_0^T \mathbb{E}\,|\theta^i_{s,t} - \theta^{i,\infty}_{s,t}|^2\, dt \le "
        r"\frac{c}{\lambda}\,(1 - e^{-\lambda s}) \left(\frac{1}{N_1} + \frac{1}{N_2}\right)"
    )
    where = (
        "Here θ^∞ is the same particle, with the same start and noise, in the limit of infinitely many "
        "particles and samples."
    )
    theorem = hypotheses.THEOREM_7
    long_level: NonNegativeInt = 32
    """The level that is also run to 8 S, to test its error against the theorem's factor in s. 0 leaves that out."""

    def _long(self, spec: Spec) -> Spec:
        time = spec.training.time
        return lean(independent(spec, "long"), {"training.time": 8 * time}, (time, 2 * time, 4 * time))

    def _growth(self, files: Files, found: Findings, level: str) -> None:
        """Test the error over (1 - exp(-lambda s)) / lambda. Where lambda is not positive, test the error itself."""
        constants, reference = found.constants, files["long_reference"]
        error = coupled(files["long"], reference).isel(s=slice(1, None))
        error = found.keep("error_in_s", error, "squared coupled error", s="training time s")
        name, curves = "error_in_s", {"error_in_s": level}
        if (rate := constants.chaos) > 0:
            name, factor = (
                "error_over_factor",
                error["s"].copy(data=-np.expm1(-rate * error["s"].to_numpy()) / rate),
            )
            ratio = found.keep(name, error / factor, "squared coupled error over the theorem's factor in s")
            found.keep("bound_in_s", factor * ratio.mean("replicate").max(), "the theorem's factor, times c")
            curves["bound_in_s"] = "bound, c fitted"

        # The error starts at 0, so once it is level it has settled. While it grows, only the prior's own time
        # can tell a transient from growth without end.
        training, relaxation = constants.spec.training, doubts.relaxation_time(constants)
        is_growing = estimates.log_gradient(np.log(error["s"]), error).value > GROWTH_MARGIN
        is_early = is_growing and training.time < 3 * relaxation < math.inf
        floor = doubts.rounding_floor(constants, float(final(second_moment(reference)).mean()), training.step)
        doubt = (
            doubts.too_early(constants, doubts.RELAXATIONS)
            if is_early
            else doubts.rounded_away(constants, error, floor)
        )
        doubtful = doubts.long_step(constants)
        if not training.sigma:
            doubtful = doubts.weak_prior(constants, "Without noise, growth cannot be told from a transient")
        found.growth(name, "s", runs=_LONG, ours=not rate > 0, unless=doubt, if_missed=doubtful)
        caption = (
            "The error at one level, from S to 8 S. The theorem lets it grow no faster than its factor in s."
        )
        found.plot("s", curves, "squared error", caption=caption, roles={"bound_in_s": "bound"})


def _as_long(ladder: ladders.Ladder) -> dict[str, Need]:
    return dict(zip(_LONG, ladder.needs().values(), strict=True))


class ChaosParticles(_Chaos):
    """The squared distance from each particle to its twin in a much larger system with the same start and noise."""

    kind: str = "chaos_particles"
    title = "The particles' error falls as 1/N₂, however long training runs"
    ours = _OURS
    levels: Sizes | None = (8, 16, 32, 64, 128)
    """N2. `null` leaves only the long run."""
    reference: PositiveInt = 1024
    """Particles of the reference. Each level must divide it."""
    coupled: bool = True
    """`false` gives the reference other random numbers, which is a negative control."""

    def _ladder(self, spec: Spec, levels: tuple[int, ...]) -> ladders.Ladder:
        return ladders.particles(lean(spec), levels, self.reference)

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        needs = self._ladder(spec, self.levels).needs() if self.levels else {}
        if self.levels and not self.coupled:
            needs["particles_reference"] = Need(
                "run", independent(needs["particles_reference"].spec, "other")
            )
        if self.long_level:
            needs |= _as_long(ladders.particles(self._long(spec), (self.long_level,), 8 * self.long_level))
        if not needs:
            raise UserError("there is nothing to run. Give levels or long_level.")
        return needs

    def transports(self, spec: Spec, shape: Shape) -> list[Transport]:
        clouds = min(spec.replicates, _FLOOR_REPLICATES) * spec.network.layers
        return [Transport(clouds, level, level) for level in self.levels or ()]

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        shared = hypotheses.in_spec("both systems have the same start and noise", lambda _: self.coupled)
        if self.levels:
            self._rate(self._ladder(spec, self.levels), files, found, hypotheses.THEOREM_7.given(shared))
        if self.long_level:
            self._growth(files, found, f"N₂ = {self.long_level}")

    def _rate(
        self, ladder: ladders.Ladder, files: Files, found: Findings, theorem: hypotheses.Theorem
    ) -> None:
        pairing = "coupled" if self.coupled else "uncoupled"
        ladder.parameter_error(files, found, f"squared {pairing} error", theorem=theorem)
        floors = []
        for level, spec in ladder.levels.items():
            run, count = files[level].isel(s=[-1], replicate=slice(_FLOOR_REPLICATES)), spec.network.particles
            first, second = run.isel(particle=slice(count)), run.isel(particle=slice(count, 2 * count))
            floors.append(final(wasserstein(first, second)) ** 2)
        floor = stacked(floors, "particles", ladder.x).mean("replicate")
        found.keep("floor", floor, "squared W₂ᵀ between independent clouds")
        curves = found.curves(
            error=pairing,
            error_exact="exact",
            floor="W₂ᵀ, independent clouds",
        )
        caption = (
            f"The {pairing} error against the number of particles. The Wasserstein distance between independent "
            "clouds falls more slowly, so it could not show the theorem's rate."
        )
        ladder.plot(found, curves, "squared error", caption, error_exact="exact", floor="floor")
        found.notes.append(
            f"The reference has {self.reference:,} particles, so a level is placed at 1 / (1/N₂ − 1/{self.reference})."
        )


class ChaosSamples(_Chaos, PredictsItsConstant):
    """The squared distance from each particle, trained on a sample, to its twin trained on the population."""

    kind: str = "chaos_samples"
    title = "The error from a finite sample falls as 1/N₁, however long training runs"
    ours = (
        *_OURS,
        "The paper gives no value for c. We predict it for one part of the error, that of the particles' mean "
        "over depth, from the optimum's response to one sample.",
    )
    levels: Sizes | None = (16, 64, 256, 1024)
    """N1. `null` leaves the sweep out."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        needs = self.constant_needs(spec, shape)
        if self.levels:
            needs |= ladders.samples(lean(spec), shape, self.levels).needs()
        if self.long_level:
            needs |= _as_long(ladders.samples(self._long(spec), shape, (self.long_level,)))
        if not needs:
            raise UserError("there is nothing to run. Give levels or long_level.")
        return needs

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        if self.levels:
            ladder = ladders.samples(lean(spec), found.shape, self.levels)
            ladder.parameter_error(files, found)
            curves = found.curves(error="coupled", error_exact="exact")
            caption = "The coupled error against the number of training samples."
            ladder.plot(found, curves, "squared error", caption, error_exact="exact")
            if (total := ladder.reference.data.samples) != "population":
                found.notes.append(
                    f"A coupled run on {total:,} samples stands in for the population, so a level is "
                    f"placed at 1 / (1/N₁ − 1/{total})."
                )
        if self.long_level:
            self._growth(files, found, f"N₁ = {self.long_level}")
        self.test_constant("mean", files, found)

"""The `training` keys, and the grid of steps and checkpoints that they define."""

import math
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from mfnode.dynamics import schemes
from mfnode.spec.held import TextOrObject, is_held
from mfnode.spec.section import MIN_MAGNITUDE, Magnitude, Section, is_code, suggest, wrong

_STAGES = 256  # of annealing
MOST_STEPS = 10**7
MOST_TICKS = 10**8
MOST_CHECKPOINTS = 10**6


def _divides(part: float, whole: float) -> bool:
    return math.isclose(whole / part, round(whole / part), rel_tol=1e-9, abs_tol=0)


def rounded(times: np.ndarray) -> np.ndarray:
    """Times to 12 significant digits, so that 3 * 0.1 is found as 0.3."""
    return np.array([float(f"{time:.12g}") for time in times])


class TrainingKeys(Section):
    """The Langevin scheme (20)."""

    sigma: float = Field(0.7, ge=0, le=10**6)
    """Noise level. 0 is plain gradient descent."""
    sigma_start: PositiveFloat | None = Field(None, le=10**6)
    """Anneal: the noise level at s = 0, from which it moves to `sigma`."""
    anneal_time: PositiveFloat | None = None
    """When it reaches `sigma`, counting any time that `init.from` has had. Default: half of `time`."""
    anneal: Literal["geometric", "linear"] = "geometric"
    """How it moves there, in 256 stages of equal time."""
    time: Magnitude = 8.0
    """S, the training time."""
    step: Magnitude = 0.05
    """h. It must divide `time`."""
    step_decay: float = Field(0.0, ge=0, le=4)
    """Steps shrink as `step / (1 + s)^step_decay`, to no less than one tick. Theorem 8 asks for more than 1."""
    noise_step: PositiveFloat | None = None
    """Tick of the Brownian path. Every step is whole ticks. Default: `step`, or `step / 32` with `step_decay`."""
    noise: Literal["shared", "per_layer"] = "shared"
    """Whether a particle's layers share one Brownian motion, as in the paper."""
    scheme: TextOrObject = "euler_maruyama"
    """`euler_maruyama` (the paper's), `leimkuhler_matthews`, `underdamped`, or your own as `file.py:name`."""
    friction: Magnitude = 1.0
    """Of the underdamped scheme."""
    drift_scale: float = 1.0
    """Multiplies the data's drift. Any value but 1 breaks training on purpose, as a negative control."""
    minibatch: int | None = Field(None, ge=1, le=10**7)
    """Samples drawn, with replacement, for each step. Default: all of them."""
    checkpoint_every: PositiveInt = 10
    """Steps between stored checkpoints. The first and the last are always stored."""
    checkpoint_at: tuple[NonNegativeFloat, ...] | None = None
    """Times to store, in place of `checkpoint_every`."""
    traced: int = Field(0, ge=0)
    """Training samples whose X and P are stored at each checkpoint."""

    @property
    def tick(self) -> float:
        return self.noise_step or (self.step / 32 if self.step_decay else self.step)

    @property
    def stepper(self) -> schemes.Scheme:
        """For a scheme of the user's this has only the defaults of `Scheme`, since reading a spec runs no code."""
        return schemes.by_name().get(self.scheme, schemes.Scheme)(self.sigma, self.friction)

    @property
    def has_own_scheme(self) -> bool:
        return is_code(self.scheme) or is_held(self.scheme)

    @property
    def anneals(self) -> bool:
        return self.sigma_start is not None

    @property
    def cooling_time(self) -> float | None:
        return (self.anneal_time or self.time / 2) if self.anneals else None

    def sigma_at(self, ticks: Any) -> Any:
        """The noise level of the steps that begin at these ticks."""
        if self.sigma_start is None or self.cooling_time is None:
            return self.sigma
        stage = np.floor(_STAGES * ticks * self.tick / self.cooling_time + 1e-9).clip(max=_STAGES).astype(int)
        spaced = np.geomspace if self.anneal == "geometric" else np.linspace
        return spaced(self.sigma_start, self.sigma, _STAGES + 1)[stage]

    @field_validator("sigma", mode="before")
    @classmethod
    def _is_no_function(cls, given: Any) -> Any:
        if callable(given):
            raise ValueError("should be a number. For a schedule give sigma_start, or set a Trainer's sigma")
        return given

    @model_validator(mode="after")
    def _annealing(self) -> Self:
        if 0 < self.sigma < MIN_MAGNITUDE:
            raise wrong(
                "sigma",
                f"{self.sigma:g} is too small to compute with. Give 0, or at least {MIN_MAGNITUDE:g}.",
            )
        if not self.anneals and (self.anneal_time or self.anneal != "geometric"):
            raise wrong(
                "sigma_start", "is required for annealing. Give it, or remove anneal and anneal_time."
            )
        if self.anneals and self.anneal == "geometric" and not self.sigma:
            raise wrong("anneal", "a geometric schedule never reaches sigma = 0. Use linear.")
        return self

    @model_validator(mode="after")
    def _known_scheme(self) -> Self:
        if self.scheme not in (known := schemes.by_name()) and not self.has_own_scheme:
            raise wrong(
                "scheme",
                f"{self.scheme!r} is not a scheme. {suggest(self.scheme, known)} Your own is file.py:name.",
            )
        return self

    @model_validator(mode="after")
    def _grid(self) -> Self:
        smallest = max(self.tick, self.step / (1 + self.time) ** self.step_decay)
        if self.time / smallest > MOST_STEPS:
            raise wrong("step", f"gives more than {MOST_STEPS:,} steps. Raise it, or lower training.time.")
        if self.time / self.tick > MOST_TICKS:
            raise wrong("noise_step", f"gives more than {MOST_TICKS:,} ticks. Raise it.")
        if not _divides(self.step, self.time):
            near = self.time / max(1, round(self.time / self.step))
            raise wrong(
                "step", f"{self.step:g} does not divide training.time = {self.time:g}. Try {near:.12g}."
            )
        if not _divides(self.tick, self.step):
            raise wrong("noise_step", f"{self.tick:g} must divide training.step = {self.step:g}.")
        if self.checkpoint_at is None and self.time / smallest / self.checkpoint_every > MOST_CHECKPOINTS:
            raise wrong("checkpoint_every", f"gives more than {MOST_CHECKPOINTS:,} checkpoints. Raise it.")
        if self.checkpoint_at and self.step_decay:
            raise wrong("checkpoint_at", "decreasing steps do not land on given times. Use checkpoint_every.")
        for time in self.checkpoint_at or ():
            if time > self.time * (1 + 1e-9) or not _divides(self.step, time):
                cause = f"{time:g} must be a multiple of training.step = {self.step:g}, up to {self.time:g}."
                raise wrong("checkpoint_at", cause)
        return self

    def edges(self, before: float = 0.0) -> np.ndarray:
        """The ticks at which steps begin and end, for a run that starts after time `before`."""
        first, stride = math.ceil(before / self.tick - 1e-6), round(self.step / self.tick)
        last = first + round(self.time / self.tick)
        if not self.step_decay:
            return np.arange(first, last + 1, stride)
        edges = [first]
        while edges[-1] < last:
            shrunk = round(stride / (1 + edges[-1] * self.tick) ** self.step_decay)
            edges.append(min(last, edges[-1] + max(1, shrunk)))
        return np.array(edges)

    def checkpoints(self, steps: int) -> np.ndarray:
        """After how many steps each checkpoint is taken."""
        if self.checkpoint_at is None:
            return np.append(np.arange(0, steps, self.checkpoint_every), steps)
        return np.unique([0, steps, *(round(time / self.step) for time in self.checkpoint_at)])

"""What every study has, and the specs that several of them derive."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import xarray as xr
from pydantic import AfterValidator, Field

from mfnode.errors import UserError
from mfnode.provenance import digest
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.spec.section import Section
from mfnode.spec.shape import NoPopulation, Shape
from mfnode.studies.findings import Findings
from mfnode.theory.hypotheses import Theorem

Files = Mapping[str, xr.Dataset]


def _levels(levels: tuple) -> tuple:
    if len(set(levels)) < max(2, len(levels)) or min(levels) <= 0:
        raise ValueError("should be two or more different positive numbers")
    return tuple(sorted(levels))


Sizes = Annotated[tuple[int, ...], Field(max_length=32), AfterValidator(_levels)]
Steps = Annotated[tuple[float, ...], Field(max_length=32), AfterValidator(_levels)]


class Need(NamedTuple):
    kind: str  # "run", or a module of `mfnode.pipeline.references`
    spec: Spec
    inputs: Mapping[str, Any] = {}  # the needs whose files a reference is handed, by the names that it uses


class Transport(NamedTuple):
    """Exact transport that an analysis solves: so many pairs of clouds of these sizes."""

    pairs: int
    particles: int
    others: int | None  # None for the weighted points of an optimum


class Study(Section):
    """The keys of every study."""

    kind: str = ""
    name: str = Field(min_length=1, max_length=100)
    """Names its files and its section of the report. Default: the kind."""
    regime: str | None = None
    """An entry of `regimes`, applied to `base` first."""
    set: dict[str, Any] = Field(default_factory=dict)
    """What it changes in the run spec, by nested or dotted keys."""
    label: str = Field("", max_length=100)
    """Its heading in the report. Default: its name."""
    role: Literal["claim", "control"] = "claim"
    """A `control` is meant to fail."""
    breaks: str = ""
    """What a control breaks, as a sentence for the report."""
    because: str = ""
    """Why it must then fail."""

    title: ClassVar[str]  # the claim in plain words
    source: ClassVar[str] = ""  # where the paper states it
    statement: ClassVar[str] = ""  # as the paper states it, in TeX
    where: ClassVar[str] = ""  # a sentence that defines the statement's own symbols
    ours: ClassVar[tuple[str, ...]] = ()  # what we add to that statement, or read into it
    corrections: ClassVar[tuple[str, ...]] = ()  # where the printed text is wrong or incomplete, by its place
    theorem: ClassVar[Theorem | None] = None  # whose hypotheses are checked for each row
    least_replicates: ClassVar[int] = 4

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values for its own keys, or for those of its spec. A row's `remedy` is such a mapping."""
        own = {key: value for key, value in changes.items() if key in type(self).model_fields}
        in_spec = {key: value for key, value in changes.items() if key not in own}
        return self.parse({**self.plain(), **own, "set": merge(merge({}, self.set), in_spec)})

    def prepared(self, spec: Spec) -> Spec:
        """The spec that `needs` and `analyse` are given, from that of the config."""
        return independent(spec, self.name)

    def transports(self, spec: Spec, shape: Shape) -> list[Transport]:
        """What `analyse` will solve, so that it is priced, or refused, before any training."""
        return []

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        """The runs and references to make, by the names that their files and `analyse` will use."""
        raise NotImplementedError

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        raise NotImplementedError


def independent(spec: Spec, name: str) -> Spec:
    """The spec with random numbers of its own, which are a function of its seed and of `name`."""
    return spec.changed({"seed": int(digest([spec.seed, name])[:12], 16)})


def lean(spec: Spec, changes: Mapping[str, Any] | None = None, times: tuple[float, ...] = ()) -> Spec:
    """The spec with changes, storing only its start, its end and `times`, and with no held-out data."""
    storing = {
        "training.checkpoint_at": times,
        "training.traced": 0,
        "data.holdout": spec.data.holdout if spec.data.file else 0,
    }
    return spec.changed({**storing, **(changes or {})})


def fractions(spec: Spec, parts: int, until: float | None = None) -> tuple[float, ...]:
    """Up to `parts` times on the grid of steps, evenly spread."""
    step = spec.training.step
    steps = round((until or spec.training.time) / step)
    return tuple(
        sorted({float(f"{max(1, round(steps * part / parts)) * step:.12g}") for part in range(1, parts + 1)})
    )


def on_population(spec: Spec, shape: Shape) -> Spec:
    """Train on the law itself, or on one fixed data set that defines it."""
    if shape.population is None:
        raise NoPopulation(
            "this study needs the data law as a `population`. Give the Problem one, or remove the study."
        )
    return spec.changed({"data.samples": "population", "data.holdout": 0, "data.folds": None})


def require_noise(spec: Spec) -> None:
    if not spec.training.sigma or spec.init.source:
        raise UserError("this study needs training.sigma above 0, and particles that start from the prior.")


def plainly_trained(spec: Spec) -> Spec:
    """With the paper's drift, one noise level and a built-in scheme. A reference must not inherit a fault."""
    training: dict[str, Any] = {
        "drift_scale": 1,
        "sigma_start": None,
        "anneal_time": None,
        "anneal": "geometric",
    }
    if spec.training.has_own_scheme:
        stiffness = spec.training.step * spec.training.sigma**2 * max(spec.prior.kappas) / 2
        step = spec.training.step / max(1, math.ceil(stiffness))
        training |= {"scheme": "euler_maruyama", "step": step, "noise_step": None}
    return spec.changed({"training": training})


def _alone(spec: Spec, particles: int) -> Spec:
    """Without the keys that a reference does not depend on, so that studies share it."""
    is_law = spec.data.train_size == "population" and not (spec.data.file and spec.data.holdout_size)
    return lean(
        plainly_trained(spec),
        {
            "seed": 0 if is_law else spec.seed,
            "replicates": 1,
            "network.particles": particles,
            "network.blocks": 1,
            "training": {"noise_step": None, "minibatch": None, "step_decay": 0, "checkpoint_every": 10},
            "init": {"shift": 0, "scale": 1, "layers": "shared", "from": None},
        },
    )


def optimum_of(spec: Spec, shape: Shape) -> Need:
    """It chooses its own steps and times, so studies that differ in theirs share it."""
    require_noise(spec)
    one_step = {"training.step": 1e-9, "training.time": 1e-9}
    return Need("optimum", _alone(on_population(spec, shape), 64).changed(one_step))


def constants_of(spec: Spec) -> Need:
    spec = _alone(spec, 64)
    steps = min(200, round(spec.training.time / spec.training.step))
    return Need("constants", spec.changed({"training.time": steps * spec.training.step}))


def final(array: xr.DataArray) -> xr.DataArray:
    return array.isel(s=-1, drop=True)


def stacked(arrays: list[xr.DataArray], dim: str, levels: Any) -> xr.DataArray:
    """One array for each level, as one array [replicate, level]."""
    return (
        xr.concat(arrays, dim, coords="minimal", compat="override", join="exact")
        .assign_coords({dim: list(levels)})
        .transpose("replicate", ...)
    )


def cost_apart(run: xr.Dataset, reference: xr.Dataset, name: str = "cost_train") -> xr.DataArray:
    """The squared difference of final costs, averaged over any blocks."""
    squared = (final(run[name]) - final(reference[name])) ** 2
    return squared.mean("block") if "block" in squared.dims else squared


def second_moment(run: xr.Dataset) -> xr.DataArray:
    """The integral over t of the particles' mean of |theta|^2."""
    horizon = json.loads(run.attrs["spec"])["network"]["horizon"]
    return horizon * (run["theta"].astype(float) ** 2).sum("param").mean(["t", "particle"])

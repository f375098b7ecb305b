"""A config in the making: its base and regimes, and what any study of it would need and cost here."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from mfnode.errors import Refusals, UserError
from mfnode.pilot import search
from mfnode.pilot.bench import Bench
from mfnode.pilot.entries import Entry
from mfnode.pilot.regimes import Regimes
from mfnode.pilot.request import Request
from mfnode.pilot.timing import Timing
from mfnode.pipeline.config import Config, Planned, planned
from mfnode.prices import runs, transport
from mfnode.prices.references import of_reference
from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.studies.base import Need
from mfnode.theory.optimum.routes import needs_particles
from mfnode.training.sample import in_memory

# The workflow's own seconds, which the pilot does not measure
_FOR_A_STUDY = 2.0  # its six jobs, and its figure
_FOR_A_PROBLEM = 3.5  # trying the user's code with other arguments, in another process
_FOR_A_FILE = 0.05
_FOR_A_REPLICATE = {"law": 4e-4, "table": 3e-3}  # its data and its start
_OUT_OF_CACHE = 1.25  # a study's runs are larger than those that were timed
_WITH_GRIDS = ("optimum", "certificate", "flow")


class Seconds(NamedTuple):
    """A study's time on one core."""

    training: float  # which several cores can share
    alone: float  # all else that is its own
    shared: dict[str, float]  # work that another study may have done already


@dataclass
class Draft:
    bench: Bench
    request: Request
    regimes: Regimes
    timing: Timing
    chosen: dict[str, Any]  # the pilot's keys for `base`
    _seconds: dict[str, Seconds] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.base = merge(self.request.base, self.chosen)
        self.changes = {name: self.request.free(each.changes) for name, each in self.regimes.found.items()}
        try:
            Spec.parse(self.base)
        except (
            UserError
        ):  # the user's keys do not suit the default noise or step, and a base must stand alone
            self.base = merge(self.base, next(iter(self.changes.values())))

    def plain(self, entry: Entry) -> dict[str, Any]:
        """The entry as it stands in the config, where nothing overrides a key that the user has fixed."""
        plain = entry.plain()
        free = self.request.free(plain.pop("set", {}))
        return plain | ({"set": free} if free else {})

    def planned(self, study: dict[str, Any]) -> Planned:
        config = Config.parse({"base": self.base, "regimes": self.changes, "studies": [study]})
        with Refusals() as refusals:
            found = planned(config, [self.request.folder.resolve(), Path.cwd()], refusals)
        return replace(found[0], spec=found[0].study.prepared(found[0].spec))

    def seconds(self, entry: Entry) -> Seconds:
        """It raises `UserError` if the study refuses this problem, or would not fit in memory."""
        key = canonical(study := self.plain(entry))
        if key not in self._seconds:
            self._seconds[key] = self._priced(self.planned(study), entry.regime)
        return self._seconds[key]

    def _priced(self, item: Planned, regime: str) -> Seconds:
        bench, shape = self.bench, self.bench.shape(item.spec)
        needs = list(item.study.needs(item.spec, shape).values())
        needs += [each for need in needs for each in need.inputs.values() if each not in needs]
        training = sum(self.of_need(need) for need in needs if need.kind == "run")
        shared = {
            canonical([need.kind, need.spec.portable()]): self._of_reference(need, regime)
            for need in needs
            if need.kind != "run"
        }
        others = (need.spec.problem for need in needs if need.spec.problem != item.spec.problem)
        shared |= {canonical(problem.plain()): _FOR_A_PROBLEM for problem in others if problem.code}
        stored = sum(
            runs.checked(need.spec, bench.shape(need.spec)).disk for need in needs if need.kind == "run"
        )
        solving = [transport.of_transport(*each) for each in item.study.transports(item.spec, shape)]
        analysis = sum(price.seconds for price in (transport.of_reading(stored), *solving))
        files = len(needs) * (_FOR_A_FILE + bench.seconds["build"])
        files += 2 * self.timing.imports  # in the jobs that train and that make references
        return Seconds(training, _FOR_A_STUDY + bench.seconds["constants"] + analysis + files, shared)

    def _of_reference(self, need: Need, regime: str) -> float:
        if need.kind == "optimum":
            built = self.bench.built(need.spec)
            if needs_particles(built, in_memory(built, range(1))):
                return search.seconds(need.spec, built.shape, self.regimes.found[regime].survey, self.timing)
        return self.of_need(need)

    def of_need(self, need: Need) -> float:
        """The workflow's own price, with a step as it was timed here."""
        spec, shape = need.spec, self.bench.shape(need.spec)
        token = runs.timed_here.set(self.timing.on_a_grid if need.kind in _WITH_GRIDS else self.timing.step)
        try:
            if need.kind != "run":
                return of_reference(need.kind, spec, shape).seconds
            preparing = spec.replicates * _FOR_A_REPLICATE["table" if spec.data.file else "law"]
            return _OUT_OF_CACHE * runs.of_run(spec, shape).seconds + preparing
        finally:
            runs.timed_here.reset(token)

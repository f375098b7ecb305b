"""What a job is asked to do. A task names each file that it reads or writes, with the identity that it must have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mfnode.identity import RunIdentity, Sources
from mfnode.spec import Spec
from mfnode.spec.shape import Shape


@dataclass(frozen=True)
class Result:
    path: Path
    key: str


@dataclass(frozen=True)
class UserCode:
    """What a spec's user code was observed to do. Each fingerprint is given by its name in the ledger."""

    source_digests: dict[str, str]  # of each module that it imported
    functions: str
    samples: list[str]  # the spec's own, then those of other replicate counts that agree with it


@dataclass(frozen=True)
class Samples:
    result: Result
    spec: Spec
    shape: Shape
    sources: Sources
    user_code: UserCode | None


@dataclass(frozen=True)
class Run:
    path: Path
    identity: RunIdentity
    spec: Spec
    shape: Shape
    sources: Sources
    user_code: UserCode | None
    data: Result

    @property
    def result(self) -> Result:
        return Result(self.path, self.identity.key)


@dataclass(frozen=True)
class Share:
    """The replicates of a run that one job trains."""

    run: Run
    first: int
    stop: int

    @property
    def replicates(self) -> range:
        return range(self.first, self.stop)

    @property
    def is_whole(self) -> bool:
        return len(self.replicates) == self.run.spec.replicates


@dataclass(frozen=True)
class Reference:
    result: Result
    kind: str
    spec: Spec
    sources: Sources
    user_code: UserCode | None
    inputs: dict[str, Result]


@dataclass(frozen=True)
class Task:
    """Carried out by `run` in the module of `mfnode.pipeline.stages` that its `stage` names."""

    root: Path  # the folder that holds `results`
    output: Result  # what its rule declares first: a study's file, a figure, the report, or else a manifest
    sources: Sources

    stage: ClassVar[str]

    @property
    def results(self) -> list[Result]:
        """The other files that it leaves."""
        return []


@dataclass(frozen=True)
class Sample(Task):
    samples: list[Samples]

    stage = "sample"

    @property
    def results(self) -> list[Result]:
        return [each.result for each in self.samples]


@dataclass(frozen=True)
class Train(Task):
    shares: list[Share]

    stage = "train"

    @property
    def results(self) -> list[Result]:
        return [share.run.result for share in self.shares if share.is_whole]


@dataclass(frozen=True)
class Gather(Task):
    runs: list[Run]

    stage = "gather"

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs]


@dataclass(frozen=True)
class Refer(Task):
    references: list[Reference]  # each after those that it reads

    stage = "reference"

    @property
    def results(self) -> list[Result]:
        return [each.result for each in self.references]


@dataclass(frozen=True)
class Analyse(Task):
    study: dict[str, Any]
    source: str  # of its class: module:name, or file.py:name
    spec: Spec
    shape: Shape
    runs: dict[str, Result]
    references: dict[str, Result]

    stage = "analyse"


@dataclass(frozen=True)
class Draw(Task):
    study: Result
    style: str | None
    panels: Path

    stage = "figure"

    @property
    def results(self) -> list[Result]:
        return [Result(self.panels, self.output.key)]


@dataclass(frozen=True)
class Report(Task):
    studies: list[Result]
    panels: list[Result]
    config: dict[str, Any]
    tables: list[Path]

    stage = "report"

    @property
    def results(self) -> list[Result]:
        return [Result(path, self.output.key) for path in self.tables]


BY_STAGE: dict[str, type[Task]] = {
    task.stage: task for task in (Sample, Train, Gather, Refer, Analyse, Draw, Report)
}

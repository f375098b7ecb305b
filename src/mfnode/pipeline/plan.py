"""A config as jobs: for each study one of each stage, but as many to train it as its length calls for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mfnode.errors import Refusals
from mfnode.identity import Sources
from mfnode.pipeline import tasks
from mfnode.pipeline.config import Config, Planned, planned, style_of
from mfnode.pipeline.inspection import Inspections
from mfnode.pipeline.inspector_process import InspectorProcess
from mfnode.pipeline.jobs import Job
from mfnode.pipeline.ledger import RESULTS, Ledger
from mfnode.pipeline.loading import loaded
from mfnode.pipeline.needs import Needs, Resolver, stage_modules
from mfnode.pipeline.packing import packed
from mfnode.pipeline.references import ON_THE_CPU
from mfnode.pipeline.tasks import Result
from mfnode.prices import transport, workflow
from mfnode.prices.price import Price, total
from mfnode.prices.references import of_reference
from mfnode.provenance import digest, file_digest
from mfnode.spec.section import is_code
from mfnode.studies import kinds
from mfnode.userfiles import collect_source_digests

Name = tuple[str, str, int]  # of a job: its stage, study and part
TABLES = ("claims.csv", "claims.tex")  # beside the report


class Plan:
    """Every mistake in a config, or in the files that it names, is raised from here as one `UserError`.

    `jobs[stage, study, part]` is a job. Only `train` has more parts than 0, and `report` has no study.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        folders: Sequence[Path] = (),
        root: Path = Path(),
        reuse_inspections: bool = False,
        inspector_process: InspectorProcess | None = None,
    ) -> None:
        self.root, self.results = root, root / RESULTS
        self.config = Config.parse(dict(given))
        self.jobs: dict[Name, Job] = {}
        self.studies: dict[str, list[Name]] = {}  # as their files are named, each with its jobs in order
        self.outdated: set[Name] = (
            set()
        )  # jobs whose files have the expected keys, but not the present results
        self._style = style_of(self.config, folders)
        self._config_values = self.config.model_dump(
            mode="json", exclude={"job_minutes"}, fallback=lambda value: type(value).__name__
        )
        inspections = Inspections(
            Ledger(root), digest(self._config_values), reuse_inspections, inspector_process
        )
        self._resolver = Resolver(root, folders, inspections)
        with inspections, Refusals() as refusals:
            if inspector_process is not None:  # hash our code while that process imports torch
                Sources.of(*(module for stage in tasks.BY_STAGE for module in stage_modules(stage)))
            for item in planned(self.config, folders, refusals):
                with refusals.noted(f"study {item.study.name!r}"):
                    self._add_study(item)
        self._add_report()

    def __str__(self) -> str:
        training = sum(stage == "train" for stage, _, _ in self.jobs)
        return f"{len(self.studies)} studies in {training} training jobs: {self.price}"

    @property
    def price(self) -> Price:
        return workflow.estimate_workflow([job.price for job in self.jobs.values()])

    def parts(self, study: str) -> list[int]:
        return [part for stage, _, part in self.studies[study] if stage == "train"]

    def force(self, outputs: Collection[Path]) -> None:
        """Make the jobs that declare `outputs`, and the later stages of their studies, recompute their results."""
        ledger, paths = Ledger(self.root), []
        for names in self.studies.values():
            forced_stages: set[str] = set()
            for task in (self.jobs[name].task for name in names):
                if task.output.path not in outputs and not forced_stages - {task.stage}:
                    continue
                forced_stages.add(task.stage)
                if isinstance(task, tasks.Train):
                    for run in (share.run for share in task.shares):
                        paths += [
                            run.path,
                            *(part.resume_file for part in ledger.assembly(run).unfinished.slices()),
                        ]
                elif isinstance(task, tasks.Sample | tasks.Refer):
                    paths += [result.path for result in task.results]
        if paths:
            ledger.force(paths)

    def _head(self, stage: str, path: str, *values: Any) -> tuple[Path, Result, Sources]:
        """The fields that every task has, for one whose code is all ours."""
        sources = Sources.of(*stage_modules(stage))
        return self.root, Result(self.results / path, sources.key(*values)), sources

    def _add(self, study: str, job: Job, part: int = 0) -> None:
        self.jobs[name := (job.task.stage, study, part)] = job
        self.studies.setdefault(study, []).append(name)

    def _add_study(self, item: Planned) -> None:
        with collect_source_digests() as imported, loaded(item.source, item.study.plain()) as study:
            needs = self._resolver.needs(item, study)
            solving = [transport.of_transport(*each) for each in study.transports(needs.spec, needs.shape)]
        self._add_runs(item.stem, needs)
        self._add_references(item.stem, needs)
        self._add_figure(item.stem, self._add_analysis(item, needs, imported, total(solving)))

    def _add_runs(self, study: str, needs: Needs) -> None:
        samples, runs = list(needs.samples.values()), list(needs.runs.values())
        packs = packed(runs, 60 * self.config.job_minutes)
        training = total(price for _, price in packs)
        sampling = workflow.estimate_sample_job(
            [(data.spec, data.shape) for data in samples], training.memory
        )
        head = self._head("sample", f"data/{study}.json", [each.result.key for each in samples])
        self._add(study, Job(tasks.Sample(*head, samples), sampling))
        for part, (shares, price) in enumerate(packs):
            trained = [
                (share.run.path.name, share.run.identity.key, share.first, share.stop) for share in shares
            ]
            head = self._head("train", f"runs/{study}/part-{part}.json", trained)
            devices = frozenset(share.run.spec.compute.device for share in shares)
            self._add(study, Job(tasks.Train(*head, shares), price, devices), part)
        head = self._head(
            "gather", f"runs/{study}/runs.json", [(run.path.name, run.identity.key) for run in runs]
        )
        self._add(study, Job(tasks.Gather(*head, runs), workflow.estimate_gather_job(len(runs), training)))

    def _add_references(self, study: str, needs: Needs) -> None:
        references = list(needs.references.values())
        price = workflow.estimate_reference_job(
            [of_reference(each.kind, each.spec, self._resolver.get_shape(each.spec)) for each in references]
        )
        keys = [(each.result.path.name, each.result.key) for each in references]
        head = self._head("reference", f"references/{study}/references.json", keys)
        devices = frozenset(each.spec.compute.device for each in references if each.kind not in ON_THE_CPU)
        self._add(study, Job(tasks.Refer(*head, references), price, devices))

    def _add_analysis(self, item: Planned, needs: Needs, imported: dict[str, str], solving: Price) -> Result:
        study, spec = item.study, needs.spec
        runs = {name: run.result for name, run in needs.runs.items()}
        references = {name: each.result for name, each in needs.references.items()}
        modules = [item.source.partition(":")[0]]
        if is_code(item.source):  # it may import any of ours
            modules = [kind.__module__ for kind in kinds().values()]
        sources = Sources.of_spec(spec, imported, *stage_modules("analyse"), *modules, exact=True)
        inputs = {name: result.key for name, result in (runs | references).items()}
        key = sources.key(
            study.plain(), spec.portable(), asdict(replace(needs.shape, pair_operations=None)), inputs
        )
        output = Result(self.results / "studies" / f"{item.stem}.nc", key)
        task = tasks.Analyse(
            self.root,
            output,
            sources,
            study=study.plain(),
            source=item.source,
            spec=spec,
            shape=needs.shape,
            runs=runs,
            references=references,
        )
        if is_code(item.source) and self._resolver.inspections.is_analysis_outdated(
            task, self._resolver.folders
        ):
            self.outdated |= {("analyse", item.stem, 0), ("figure", item.stem, 0), ("report", "", 0)}
        stored = sum(self.jobs["train", item.stem, part].price.disk for part in self.parts(item.stem))
        self._add(
            item.stem, Job(task, workflow.estimate_analysis_job(len(runs) + len(references), stored, solving))
        )
        return output

    def _add_figure(self, study: str, found: Result) -> None:
        style = self._style
        sheet = {style: file_digest(Path(style))} if style and Path(style).is_file() else {}
        sources = Sources.of(*stage_modules("figure"), files=sheet)
        output = Result(
            self.results / "figures" / f"{study}.pdf", sources.key(found.key, None if sheet else style)
        )
        task = tasks.Draw(self.root, output, sources, found, style, panels=output.path.with_suffix(".json"))
        self._add(study, Job(task, workflow.FIGURE_JOB))

    def _add_report(self) -> None:
        studies = [self.jobs["analyse", study, 0].task.output for study in self.studies]
        panels = [self.jobs["figure", study, 0].task.results[0] for study in self.studies]
        shown = self._config_values
        head = self._head("report", "report.html", shown, [(each.path.name, each.key) for each in panels])
        task = tasks.Report(*head, studies, panels, shown, [self.results / name for name in TABLES])
        self.jobs["report", "", 0] = Job(task, workflow.estimate_report_job(len(studies)))

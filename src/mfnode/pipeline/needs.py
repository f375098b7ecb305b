"""From a study's needs to its files: where each lies, and its identity."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path

from mfnode.identity import RunIdentity, Sources, has_user_code
from mfnode.pipeline.config import Planned, file_names
from mfnode.pipeline.inspection import Inspections
from mfnode.pipeline.ledger import RESULTS
from mfnode.pipeline.ordering import in_order
from mfnode.pipeline.tasks import Reference, Result, Run, Samples, UserCode
from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.spec.shape import NoPopulation, Shape
from mfnode.store.starts import start_of
from mfnode.studies.base import Study
from mfnode.training.shapes import shape_of


def stage_modules(stage: str) -> tuple[str, str]:
    """Where a job's imports begin."""
    return "mfnode.pipeline.job", f"mfnode.pipeline.stages.{stage}"


def _data_keys(spec: Spec) -> dict:
    """The values that a run's data depend on."""
    values = spec.portable()
    keys = {name: values[name] for name in ("seed", "replicates", "problem", "data")}
    return keys | {"cells": spec.network.layers if spec.problem.predicts == "paths" else None}


@dataclass
class Needs:
    """One study's files, by the names that its analysis knows them by."""

    spec: Spec
    shape: Shape
    samples: dict[Path, Samples] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    references: dict[str, Reference] = field(default_factory=dict)


@dataclass
class Resolver:
    root: Path
    folders: Sequence[Path]  # where the config's files are sought
    inspections: Inspections
    _shapes: dict[str, Shape] = field(default_factory=dict)

    def get_shape(self, spec: Spec) -> Shape:
        if has_user_code(spec):
            return self.inspections.get_shape(spec)
        values = _data_keys(spec) | {"seed": None, "replicates": None, "files": spec.files}
        if not spec.data.file:
            values["data"] = None
        if (request := canonical(values)) not in self._shapes:
            self._shapes[request] = shape_of(spec)
        return self._shapes[request]

    def needs(self, item: Planned, study: Study) -> Needs:
        """A study that needs a population gets a fixed sample as its law, if its problem has none."""
        spec = study.prepared(item.spec)
        if not self.get_shape(spec).is_fixed_sample:
            try:
                found = self._needs(item, study, spec)
                if not any(each.shape.is_fixed_sample for each in found.runs.values()):
                    return found
            except NoPopulation:
                if not spec.problem.has_own_model or spec.data.file:
                    raise
        nodes = self.get_shape(spec.changed({"data.samples": "population"})).population
        return self._needs(item, study, spec.changed({"problem.nodes": nodes}))

    def _needs(self, item: Planned, study: Study, spec: Spec) -> Needs:
        found = Needs(spec, self.get_shape(spec))
        ordered = in_order(study, spec, found.shape)
        results: dict[str, Result] = {}
        for (name, (need, names)), stem in zip(ordered.items(), file_names(list(ordered)), strict=True):
            spec = need.spec.located(self.folders)
            shape = self.get_shape(spec)
            shape.require_fit(spec)
            start_of(spec, shape.params)
            user_code = self.inspections.fingerprint(spec) if has_user_code(spec) else None
            if need.kind == "run":
                run = self._run(
                    self.root / RESULTS / "runs" / item.stem / f"{stem}.nc", spec, user_code, found
                )
                found.runs[name], results[name] = run, run.result
                continue
            inputs = {role: results[other] for role, other in names.items()}
            modules = (*stage_modules("reference"), f"mfnode.pipeline.references.{need.kind}")
            sources = Sources.of_spec(
                spec, user_code.source_digests if user_code else {}, *modules, exact=True
            )
            fingerprints = user_code and [user_code.functions, user_code.samples[0]]
            input_keys = {role: each.key for role, each in inputs.items()}
            key = sources.key(need.kind, spec.portable(), fingerprints, input_keys)
            results[name] = Result(self.root / RESULTS / "references" / item.stem / f"{stem}.nc", key)
            found.references[name] = Reference(results[name], need.kind, spec, sources, user_code, inputs)
        return found

    def _run(self, path: Path, spec: Spec, user_code: UserCode | None, found: Needs) -> Run:
        shape = self.get_shape(spec)
        imported, functions, samples = astuple(user_code) if user_code else ({}, "", [])
        sampling = Sources.of_spec(spec, imported, *stage_modules("sample"))
        key = sampling.key(_data_keys(spec), samples[:1])
        data = Result(self.root / RESULTS / "data" / f"{spec.problem.kind}-{key}.nc", key)
        found.samples.setdefault(data.path, Samples(data, spec, shape, sampling, user_code))
        sources = Sources.of_spec(spec, imported, *stage_modules("train"))
        identity = RunIdentity.of(spec, sources, samples, functions, sampling.code)
        return Run(path, identity, spec, shape, sources, user_code, data)

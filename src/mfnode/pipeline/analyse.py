"""A study's dataset, from its runs and references."""

import json
from contextlib import ExitStack
from typing import Any

import xarray as xr

from mfnode.pipeline.loading import loaded
from mfnode.pipeline.tasks import Analyse
from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.store.datasets import load_checked, open_checked
from mfnode.store.schema import stamp
from mfnode.studies.base import Files, Study
from mfnode.studies.findings import Findings
from mfnode.theory.hypotheses import Constants

_SETTINGS = {
    "training": ("sigma", "step", "time", "scheme"),
    "prior": ("kappa",),
    "network": ("layers", "horizon", "particles"),
    "data": ("samples",),
}


def _settings(specs: list[Spec]) -> dict[str, list[Any]]:
    """The values that the main keys take in a study's runs, with numbers first and in order."""
    resolved = [spec.resolved() for spec in specs]
    taken = {"replicates": [spec.replicates for spec in specs]}
    for section, keys in _SETTINGS.items():
        taken |= {f"{section}.{key}": [each[section][key] for each in resolved] for key in keys}
    settings = {}
    for key, values in taken.items():
        distinct = {canonical(value): value for value in values}.values()
        numbers = sorted(value for value in distinct if isinstance(value, int | float))
        settings[key] = numbers + [value for value in distinct if value not in numbers]
    return settings


def findings(study: Study, spec: Spec, shape: Shape, files: Files) -> xr.Dataset:
    """A study's dataset, from its open runs and references. `spec` is the one that it `prepared`."""
    constants = Constants.read(spec, files["constants"])
    needs = study.needs(spec, shape)
    trained = {name: need.spec for name, need in needs.items() if need.kind == "run"}
    found = Findings(constants, shape, study.theorem, trained)
    study.analyse(spec, files, found)
    for row in found.rows:
        row["role"] = study.role if row["role"] == "claim" else row["role"]
    others = [need.spec for need in needs.values() if need.kind != "optimum"]
    if (
        study.theorem
        and spec.data.file
        and any(run.data.train_size == "population" for run in trained.values())
    ):
        found.notes.append("The table's training rows define the law, so they are the population here.")
    if shape.is_fixed_sample:
        found.notes.append(
            f"The problem has no population, so a fixed sample of {shape.population:,} defines the law."
        )
    runs = [name for name in files if name in trained]
    attributes = stamp(
        "study",
        study=canonical(study.plain()),
        spec=canonical(spec.resolved()),
        shape=json.dumps(vars(shape)),
        title=study.title,
        source=study.source,
        statement=study.statement,
        where=study.where,
        ours=json.dumps(study.ours),
        corrections=json.dumps(study.corrections),
        method=" ".join((type(study).__doc__ or "").partition("\n\n")[0].split()),
        problem=spec.problem.about,
        settings=json.dumps(_settings(list(trained.values()) or others or [spec])),
        assumptions=constants.assumptions,
        rate_condition=constants.rate_condition,
        constants=json.dumps(constants.known()),
        runs=json.dumps(runs),
        seconds=float(sum(file.attrs.get("seconds", 0) for file in files.values())),
        devices=", ".join(sorted({file.attrs.get("device", "cpu") for file in files.values()})),
    )
    return found.dataset().assign_attrs(attributes)


def analyse_files(task: Analyse) -> xr.Dataset:
    """Return the computed dataset of the study of `task`, from the stored files of its runs and references."""
    with ExitStack() as stack:
        runs = {name: stack.enter_context(open_checked(each.path)) for name, each in task.runs.items()}
        references = {name: load_checked(each.path) for name, each in task.references.items()}
        with loaded(task.source, task.study) as study:
            return findings(study, task.spec, task.shape, runs | references).compute()

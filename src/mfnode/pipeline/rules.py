"""What the Snakefile asks of the plan. A method that takes a rule's name gives a function of its wildcards."""

import os
import uuid
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from mfnode.pipeline import job, status
from mfnode.pipeline.jobs import Job
from mfnode.pipeline.ledger import STATE, Ledger
from mfnode.pipeline.plan import Name, Plan
from mfnode.pipeline.tasks import Report, Train
from mfnode.store.atomic import beside, writing

_BRIEF = 20  # seconds
_UP_TO_DATE_MTIME = 1  # of a trigger file, so that it is older than every output
# Snakemake combines these for the jobs of a group. Any other resource must be the same for all of them.
_COMBINED_RESOURCES = ("runtime", "mem", "mem_mb", "mem_mib", "disk", "disk_mb", "disk_mib")


def _name(stage: str, wildcards: Mapping[str, str]) -> Name:
    return stage, wildcards.get("study", ""), int(wildcards.get("part", 0))


def _file_name(name: Name) -> str:
    return "-".join(map(str, name))


def _update_trigger(path: Path, is_due: bool) -> None:
    """Replace the file, and do not modify it, because only a file's owner may set its modification time."""
    with writing(path):
        if not is_due and path.exists() and path.stat().st_mtime == _UP_TO_DATE_MTIME:
            return
        draft = beside(path, f"draft-{uuid.uuid4().hex[:8]}")
        # Snakemake ignores the modification time of a file whose content is unchanged.
        draft.write_text(path.read_text() if path.exists() and not is_due else uuid.uuid4().hex)
        if not is_due:
            os.utime(draft, (_UP_TO_DATE_MTIME, _UP_TO_DATE_MTIME))
        draft.replace(path)


class Rules:
    """The inputs, groups and resources of each rule.

    Args:
        plan: the workflow's jobs.
        gpus_offered: whether a job with `compute.device: auto` requests a GPU.
        overrides: for each stage, the resources that `--set-resources` gives it, as they were typed.
    """

    def __init__(
        self, plan: Plan, gpus_offered: bool, overrides: Mapping[str, Mapping[str, str]] | None = None
    ) -> None:
        self.plan, self._gpus_offered, self._overrides = plan, gpus_offered, overrides or {}
        self.due: list[Name] = []
        self.before_dag: Callable[[], None] | None = (
            None  # called once, when Snakemake starts to build the DAG
        )

    def compare_with_files(self) -> None:
        """Date each job's stamp: now if a result of it is missing or has another identity, and else long ago.

        Snakemake sees only dates, and parameters where it has its records. This makes it see identities.
        """
        self.due = status.due(self.plan)
        status.require_disk(self.plan, self.due)
        due = set(self.due)
        for name in self.plan.jobs:
            _update_trigger(self.plan.root / self._stamp(name), name in due)

    def require_local_memory(self) -> None:
        status.require_local_memory(self.plan, self.due)

    def find_outputs(self, stages: Collection[str], files: Collection[str]) -> set[Path]:
        """Return the first output of each job of `stages`, and of each job that produces one of `files`."""
        paths, outputs = {Path(file).absolute() for file in files}, set()
        for (stage, _, _), planned in self.plan.jobs.items():
            task = planned.task
            # A run file belongs to the jobs that train it, although gather may write it.
            runs = [share.run.path for share in task.shares] if isinstance(task, Train) else []
            if stage in stages or not paths.isdisjoint(path.absolute() for path in (task.output.path, *runs)):
                outputs.add(task.output.path)
        return outputs

    def summary(self) -> str:
        """The tally and what would settle each undecided claim, if the report is up to date."""
        from mfnode.report.summary import summary

        task = self.plan.jobs["report", "", 0].task
        assert isinstance(task, Report)
        if not all(map(Ledger(self.plan.root).holds, (task.output, *task.studies))):
            return ""
        return summary([each.path for each in task.studies], task.output.path)

    @staticmethod
    def _stamp(name: Name) -> str:
        return f"{STATE}/stamps/{_file_name(name)}"

    def _job(self, stage: str, wildcards: Mapping[str, str]) -> Job:
        return self.plan.jobs[_name(stage, wildcards)]

    def stamp(self, stage: str) -> Callable:
        def get_trigger_file(wildcards: Mapping[str, str]) -> str:
            callback, self.before_dag = self.before_dag, None
            if callback:
                callback()
            return self._stamp(_name(stage, wildcards))

        return get_trigger_file

    def task(self, stage: str) -> Callable:
        """The file that tells the job what to do. It is named by the job's identity."""

        def file(wildcards: Mapping[str, str]) -> str:
            task = self._job(stage, wildcards).task
            name = f"{_file_name(_name(stage, wildcards))}-{task.output.key}.{stage}.json"
            job.write(task, path := self.plan.root / STATE / "tasks" / name)
            return str(path)

        return file

    def parts(self, wildcards: Mapping[str, str]) -> list[str]:
        study = wildcards["study"]
        return [f"results/runs/{study}/part-{part}.json" for part in self.plan.parts(study)]

    def threads(self, stage: str) -> Callable:
        return lambda wildcards: self._job(stage, wildcards).threads

    def priority(self, wildcards: Mapping[str, str], **_: Any) -> int:
        """Long studies start first, so that none is left running alone at the end."""
        return round(
            sum(self.plan.jobs[name].price.seconds for name in self.plan.studies[wildcards["study"]])
        )

    def memory(self, stage: str) -> Callable:
        def get_memory_mb(wildcards: Mapping[str, str], attempt: int) -> int:
            return self._job(stage, wildcards).memory_mb(attempt, self._has_gpu(_name(stage, wildcards)))

        return get_memory_mb

    def minutes(self, stage: str) -> Callable:
        def get_minutes(wildcards: Mapping[str, str], attempt: int) -> int:
            name = _name(stage, wildcards)
            members = self._groups.get(name, [name])
            first_to_run = next((member for member in members if member in self.due), members[-1])
            return self.plan.jobs[name].minutes(attempt, starts_submission=name == first_to_run)

        return get_minutes

    def _has_gpu(self, name: Name) -> bool:
        default = self.plan.jobs[name].gpus(self._gpus_offered)
        return self._overrides.get(name[0], {}).get("gpu", str(default)) != "0"

    def gpus(self, stage: str) -> Callable:
        return lambda wildcards: self._job(stage, wildcards).gpus(self._gpus_offered)

    def is_brief(self, wildcards: Mapping[str, str]) -> int:
        """1 if a core would end the study's training in about the time that its jobs need to start a GPU."""
        jobs = (self.plan.jobs[name] for name in self.plan.studies[wildcards["study"]])
        return int(sum(each.price.seconds for each in jobs if each.devices) <= _BRIEF)

    def group(self, stage: str) -> Callable:
        """On a cluster a study's short CPU jobs wait in the queue once, as a group."""

        def get_group_name(wildcards: Mapping[str, str]) -> str | None:
            if not (members := self._groups.get(_name(stage, wildcards))):
                return None
            first_stage, study, _ = members[0]
            return f"{first_stage}-{study}"

        return get_group_name

    def _get_group_key(self, name: Name) -> object:
        """Return a value that is equal for jobs that can share a submission.

        A job that is long, has a GPU or trains in parallel with another is submitted alone.
        """
        stage, study, _ = name
        is_parallel = stage == "train" and ("train", study, 1) in self.plan.jobs
        if is_parallel or self._has_gpu(name) or not self.plan.jobs[name].is_short:
            return name
        overrides = self._overrides.get(stage, {})
        return {key: value for key, value in overrides.items() if key not in _COMBINED_RESOURCES}

    @cached_property
    def _groups(self) -> dict[Name, list[Name]]:
        """The members of each grouped job's group: consecutive jobs of one study with the same group key."""
        sequences = (
            list(members)
            for names in self.plan.studies.values()
            for _, members in groupby(names, self._get_group_key)
        )
        return {name: members for members in sequences if len(members) > 1 for name in members}

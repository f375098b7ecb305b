"""Carry out a config in this process and without Snakemake, for scripts that run many small ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from mfnode.pipeline import status
from mfnode.pipeline.job import carry_out
from mfnode.pipeline.plan import Plan
from mfnode.store.datasets import load_checked
from mfnode.torch_state import isolate_torch_state


@isolate_torch_state
def run_studies(config: Mapping[str, Any], folder: str | Path, report: bool = False) -> dict[str, xr.Dataset]:
    """Bring `folder/results` up to date, and return each study's file. The config's files are sought in `folder`."""
    plan = Plan(config, [Path(folder).resolve()], Path(folder))
    due = status.due(plan)
    status.require_local_memory(plan, due)
    for stage, study, part in due:  # a plan lists each job after those that it reads
        if report or stage not in ("figure", "report"):
            carry_out(plan.jobs[stage, study, part].task)
    return {study: load_checked(plan.jobs["analyse", study, 0].task.output.path) for study in plan.studies}

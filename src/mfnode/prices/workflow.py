"""Estimates for the workflow's jobs other than training, and for the workflow as a whole."""

from collections.abc import Sequence

from mfnode.prices.price import INTERPRETER, Price, total
from mfnode.prices.runs import BYTES_PER_SECOND, USER_CODE_STARTUP, estimate_sampling
from mfnode.prices.transport import of_reading
from mfnode.spec import Spec
from mfnode.spec.shape import Shape

# Fixed costs in seconds. `benchmarks/estimates.py` compares the resulting estimates with measurements.
_STARTUP = 13.0  # Snakemake, and the imports of the fork server
_PER_JOB = 0.2  # scheduling, forking, and writing the manifest
_PER_REFERENCE = 0.15  # building the model, reading the inputs and writing the file
_PER_ANALYSED_FILE = 0.07  # opening it, and its part of the Dask graph
_PER_GATHERED_RUN = 0.02  # which includes planning the run, and computing its key

FIGURE_JOB = Price(1, INTERPRETER)


def estimate_sample_job(data_files: Sequence[tuple[Spec, Shape]], memory: float) -> Price:
    """Estimate drawing `data_files`, for runs whose training needs `memory` bytes."""
    startup = USER_CODE_STARTUP if any(spec.code for spec, _ in data_files) else 0
    return total([Price(startup, memory), *(estimate_sampling(spec, shape) for spec, shape in data_files)])


def estimate_gather_job(run_count: int, training: Price) -> Price:
    """Estimate assembling `run_count` run files, whose training has the estimate `training`."""
    seconds = run_count * _PER_GATHERED_RUN + training.disk / BYTES_PER_SECOND
    return Price(seconds, max(INTERPRETER, training.memory))


def estimate_reference_job(references: Sequence[Price]) -> Price:
    """Estimate computing and writing the references whose own estimates are `references`."""
    return total([Price(len(references) * _PER_REFERENCE, INTERPRETER), *references])


def estimate_analysis_job(file_count: int, stored_bytes: float, transport: Price) -> Price:
    """Estimate analysing `file_count` runs and references of `stored_bytes` in all, with exact `transport`."""
    return total([Price(file_count * _PER_ANALYSED_FILE), of_reading(stored_bytes), transport])


def estimate_report_job(study_count: int) -> Price:
    return Price(0.5 + study_count / 10, INTERPRETER)


def estimate_workflow(jobs: Sequence[Price]) -> Price:
    """Estimate running `jobs` one after another on this machine."""
    return total([Price(_STARTUP + len(jobs) * _PER_JOB), *jobs])

"""Run a user's study while planning: on its stored runs, or on miniatures so that a mistake shows before training.

A miniature has the variables and coordinates of the real run, but few replicates and a step for each checkpoint.
Its numbers mean nothing, so only errors that no numbers could mend are reported.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from mfnode import userfiles
from mfnode.errors import UserError
from mfnode.pipeline.analyse import analyse_files, findings
from mfnode.pipeline.loading import loaded
from mfnode.pipeline.ordering import Ordered, in_order
from mfnode.pipeline.tasks import Analyse
from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.spec.training import rounded
from mfnode.store import attribute_digest
from mfnode.store.datasets import load_checked, open_checked, save_result
from mfnode.store.schema import stamp
from mfnode.studies.base import Study
from mfnode.training.api import train

_SECONDS = 30  # after which a rehearsal counts as passed
_MISTAKES = (AttributeError, ImportError, KeyError, NameError, TypeError)


def _miniature_run(spec: Spec, path: Path) -> None:
    training, edges = spec.training, spec.training.edges()
    s = rounded(edges[training.checkpoints(len(edges) - 1)] * training.tick)
    few = {
        "time": (len(s) - 1) * training.step,
        "checkpoint_every": 1,
        "checkpoint_at": None,
        "step_decay": 0,
    }
    run = train(spec.changed({"training": few | {"noise_step": None}})).drop_vars(attribute_digest.NAME)
    save_result(run.assign_coords(s=s).assign_attrs(spec=canonical(spec.resolved())), path)


def _miniatures(needs: Ordered, replicates: int, folders: list[Path], folder: Path) -> dict[str, Any]:
    paths: dict[str, Path] = {}
    files = {}
    for index, (name, (need, inputs)) in enumerate(needs.items()):
        small = {
            "replicates": min(replicates, need.spec.replicates),
            "compute": {"device": "cpu", "kernels": "torch"},
        }
        spec, paths[name] = need.spec.located(folders).changed(small), folder / f"{index}.nc"
        if need.kind == "run":
            _miniature_run(spec, paths[name])
            files[name] = open_checked(paths[name])
            continue
        maker = import_module(f"mfnode.pipeline.references.{need.kind}")
        made = maker.make(spec, {role: paths[other] for role, other in inputs.items()})
        attributes = {**stamp(need.kind, spec=canonical(spec.resolved())), **made.attrs}
        save_result(made.assign_attrs(attributes), paths[name])
        files[name] = load_checked(paths[name])
    return files


def _analyse(study: Study, spec: Spec, shape: Shape, files: dict[str, Any]) -> None:
    try:
        rows = findings(study, spec, shape, files).sizes.get("row")
    except UserError:
        return
    except Exception as error:
        is_misnamed = isinstance(error, ValueError) and "dimension" in str(error).lower()
        if isinstance(error, _MISTAKES) or is_misnamed:
            with userfiles.blaming_their_line(type(study).analyse):
                raise
        return
    if not rows:
        raise UserError(
            f"{userfiles.place_of(type(study).analyse)}: analyse must record a row, as found.slope does."
        )


class _OutOfTime(BaseException):
    pass


def _out_of_time(*_: object) -> None:
    raise _OutOfTime


@contextmanager
def _stop_after_timeout() -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(_SECONDS)
    try:
        with suppress(_OutOfTime):
            yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


def rehearse(task: Analyse, directories: list[str]) -> None:
    """Raise a `UserError` if the study of `task` fails on miniature runs. Its files are sought in `directories`."""
    spec, shape = task.spec, task.shape
    with loaded(task.source, task.study) as study:
        needs, replicates = in_order(study, spec, shape), min(spec.replicates, study.least_replicates)
    with TemporaryDirectory(prefix="mfnode-") as folder, _stop_after_timeout():
        files = _miniatures(needs, replicates, list(map(Path, directories)), Path(folder))
        with loaded(task.source, task.study) as study:
            _analyse(study, spec, shape, files)


def is_analysis_current(task: Analyse) -> bool:
    """Analyse the stored runs again, and return whether the study file has the same results up to rounding.

    Only that shows a change in what a user's study reads. An analysis that fails or times out is left to its job.
    """
    with TemporaryDirectory(prefix="mfnode-") as directory, _stop_after_timeout(), suppress(Exception):
        save_result(analyse_files(task), path := Path(directory) / "study.nc")
        actual, expected = load_checked(path), load_checked(task.output.path)
        xr.testing.assert_allclose(actual, expected, rtol=1e-6, atol=0)
        return all(
            np.array_equal(value, expected.attrs[name])
            for name, value in actual.attrs.items()
            if name not in ("checksum", "versions", "spec", "shape", "seconds", "devices")
        )
    return False

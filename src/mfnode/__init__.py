"""Mean-field neural ODEs via relaxed optimal control. Each name is imported when it is first used."""

import importlib
import os
import sys
import threading
from pathlib import Path
from types import FunctionType
from typing import Any

from mfnode.torch_state import isolate_torch_state, standard_torch_state

# Idle OpenMP threads spin for milliseconds by default, which makes steps 30 times slower on shared cores.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# A file has one writer and appears by rename, so HDF5's locks add nothing, and some cluster file systems refuse
# them. HDF5 reads this variable once, when netCDF4 is imported.
HDF5_MAY_LOCK = "netCDF4" in sys.modules and "HDF5_USE_FILE_LOCKING" not in os.environ
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

# By this `ourcode` tells whether the source on disk is still what this process runs.
STATUS_AT_IMPORT = {
    file: ((status := file.stat()).st_size, status.st_mtime_ns)
    for file in Path(__file__).parent.rglob("*.py")
}

_HOMES = {
    "train": "training.api",
    "certify": "theory.certify",
    "optimum": "theory.optimum",
    "init": "pilot.api",
    "clean": "pipeline.project",
    "distance": "pipeline.distance",
    "fit": "tabular.models.fit",
    "predict": "tabular.models.predict",
    "MeanFieldRegressor": "tabular.models.estimators",
    "MeanFieldClassifier": "tabular.models.estimators",
    "plan": "studies.planning",
    "Trainer": "training.trainer",
    "flow": "training.flow",
    "figure": "report.figures",
    "Problem": "problems.custom.model",
    "Scheme": "dynamics.schemes",
    "State": "dynamics.schemes",
    "Study": "studies.base",
    "Need": "studies.base",
    "Prior": "dynamics.prior",
    "UserError": "errors",
}
__all__ = list(_HOMES)
_importing = threading.RLock()  # threads that import the same packages in different orders can deadlock


def __getattr__(name: str) -> Any:
    """Import the export `name`. A function is wrapped here, so that none depends on the caller's torch settings."""
    if name not in _HOMES:
        raise AttributeError(f"module 'mfnode' has no attribute {name!r}")
    with _importing, standard_torch_state():
        export = getattr(importlib.import_module(f"mfnode.{_HOMES[name]}"), name)
        if isinstance(export, FunctionType):
            export = isolate_torch_state(export)
            export.__module__, export.__qualname__ = __name__, name  # where pickle finds this wrapper
        return globals().setdefault(name, export)

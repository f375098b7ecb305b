"""The public functions leave the process's settings, and other libraries, as they found them."""

import subprocess
import sys

SCRIPT = """
import copy, logging, os, random, sys, warnings
import dask, dask.array, matplotlib, matplotlib.figure, numba, numpy as np, pandas as pd, scipy.stats
import torch, xarray as xr, netCDF4, sklearn.ensemble, sklearn.linear_model
import contextlib, distributed
with contextlib.suppress(ImportError):
    import jax  # POT imports it if it is installed, and its import sets environment variables
import mfnode

def read_state():
    return {
        "environment": dict(os.environ),
        "rcParams": dict(dict.items(matplotlib.rcParams)),
        "pyplot": "matplotlib.pyplot" in sys.modules,
        "pandas": copy.deepcopy(pd.options.d),
        "xarray": dict(xr.get_options()),
        "dask": copy.deepcopy(dask.config.config),
        "sklearn": sklearn.get_config(),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "random": random.getstate(),
        "torch": (torch.get_rng_state().tolist(), torch.get_num_threads()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "process": (os.getcwd(), list(sys.path)),
        # Libraries add filters for their own categories and modules when they are imported.
        "warnings": [
            (action, category) for action, message, category, module, _ in warnings.filters
            if message is None and module is None and category.__module__ == "builtins"
        ],
    }

before = read_state()
spec = {
    "replicates": 2, "problem": {"kind": "linear_quadratic"}, "data": {"samples": 8, "holdout": 0},
    "network": {"layers": 2, "particles": 8}, "training": {"time": 0.2}, "compute": {"kernels": "torch"},
}
run = mfnode.train(spec)
with dask.config.set(num_workers=4):
    mfnode.distance(run, run.isel(particle=slice(5)))
mfnode.optimum(spec), mfnode.certify(run), mfnode.flow(run), mfnode.figure(run, "ggplot")
mfnode.plan(sys.argv[1], 0.01)
x = np.random.default_rng(0).normal(size=(20, 2))
mfnode.MeanFieldRegressor({"training.time": 0.4, "compute.kernels": "torch"}).fit(x, x[:, 0]).predict(x)
after = read_state()
assert before == after, [key for key in before if before[key] != after[key]]

import ot
assert ot.backend.get_backend(torch.ones(1)).__name__ == "torch"
"""


def test_public_functions_leave_global_state_unchanged(root, tmp_path):
    command = [sys.executable, "-c", SCRIPT, root / "tests/fixtures/generalisation_v1.nc"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-4000:]

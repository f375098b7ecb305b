"""All training runs on the device, and gives the CPU's numbers there."""

from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from pretend_gpu import pretend_gpu

import mfnode
from mfnode.spec import load_spec
from mfnode.tabular.models import validation

SPEC = {
    "replicates": 2,
    "problem": {"kind": "bounded", "nodes": 4},
    "data": {"samples": 6, "holdout": 4},
    "prior": {"kappa": 16},
    "network": {"layers": 2, "particles": 4},
    "training": {"time": 0.1, "step": 0.05, "checkpoint_every": 1},
    "compute": {"dtype": "float64", "kernels": "torch"},
}


def assert_same_on_a_device(work):
    here = work(load_spec(SPEC).changed({"compute.device": "cpu"}))
    with pretend_gpu() as device:
        there = work(load_spec(SPEC).changed({"compute.device": "cuda"}))
    assert device.there > 100
    xr.testing.assert_allclose(there, here, rtol=1e-9, atol=1e-12)


def test_a_run():
    changes = {"training.traced": 2, "training.scheme": "underdamped", "training.minibatch": 3}
    assert_same_on_a_device(lambda spec: mfnode.train(spec.changed(changes)).load())


@pytest.mark.parametrize(
    "kind", ["averages", "constants", "derivatives", "dissipation", "optimum", "outputs", "rough"]
)
def test_a_reference(kind):
    assert_same_on_a_device(lambda spec: import_module(f"mfnode.pipeline.references.{kind}").make(spec, {}))


def test_cross_validation():
    x = np.random.default_rng(0).normal(size=(40, 1))
    settings = {"network": {"layers": 1, "particles": 4}, "compute": {"kernels": "torch"}}
    candidates, on_the_device = validation.candidates, []

    def briefly(trial, most, progress):
        before, found = device.there, candidates(trial, 16, progress)
        on_the_device.append(device.there - before)
        return found

    with pretend_gpu() as device, patch.object(validation, "candidates", briefly):
        mfnode.fit(x, x[:, 0] ** 2, settings=settings)
    assert min(on_the_device) > 100


def test_the_stand_in_is_as_strict_as_a_gpu():
    with pretend_gpu():
        trainer = mfnode.Trainer(SPEC)
        with pytest.raises(TypeError, match="numpy"):
            trainer.theta.numpy()
        with pytest.raises(RuntimeError, match="same device"):
            trainer.theta + trainer.theta.cpu()

"""A run that starts from earlier particles never replays the noise that produced them."""

import itertools

import numpy as np
import pytest
import torch
import xarray as xr

import mfnode

# Without drift, a particle's displacement is its Brownian increment.
SPEC = {
    "replicates": 1,
    "problem": {"dim": 1},
    "prior": {"kappa": 1e-6},
    "data": {"samples": 16, "holdout": 0},
    "network": {"particles": 512, "layers": 2},
    "compute": {"device": "cpu", "kernels": "torch", "dtype": "float64"},
}
TRAINING = {"sigma": 1, "time": 0.4, "step": 0.1, "drift_scale": 0, "checkpoint_every": 1}


def create_spec(source=None, **training):
    return SPEC | {
        "init": {"scale": 0} if source is None else {"from": source},
        "training": TRAINING | training,
    }


def train(source=None, **training):
    return mfnode.train(create_spec(source, **training))


def assert_independent_increments(*runs):
    """Each step, layer and parameter is compared with all those of the other runs, to within 6 standard errors."""
    increments = [
        run["theta"].diff("s").isel(replicate=0).stack(row=["s", "t", "param"]).values.T for run in runs
    ]
    for first, second in itertools.combinations(increments, 2):
        correlations = np.corrcoef(first, second)[: len(first), len(first) :]
        assert np.abs(correlations).max() < 6 / np.sqrt(first.shape[1])


def test_a_chain_of_restarts_has_fresh_and_repeatable_noise(tmp_path):
    first = train(time=0.8)
    end = first["theta"].isel(s=-1)
    second = train(end.values)
    np.save(tmp_path / "end.npy", end.values)
    for source in (end.transpose().isel(param=[2, 0, 1]), tmp_path / "end.npy", torch.tensor(end.values[0])):
        trainer = mfnode.Trainer(create_spec(source))
        trainer.step(4)
        np.testing.assert_array_equal(trainer.theta, second["theta"].isel(s=-1))
    continued = train(second)
    assert_independent_increments(first, second, continued, train(continued["theta"].isel(s=-1)))
    np.testing.assert_array_equal(continued["theta"][:, -1], train(end.values, time=0.8)["theta"][:, -1])


@pytest.mark.parametrize(("earlier", "later"), [({}, {"step": 0.2}), ({"noise": "per_layer"}, {})])
def test_a_continuation_on_another_grid_has_fresh_noise(earlier, later):
    first = train(**earlier)
    assert_independent_increments(first, train(first, **later))


def test_a_restart_from_an_array_draws_other_minibatches():
    def draw_minibatch(source):
        return next(mfnode.Trainer(create_spec(source, minibatch=8)).langevin.samples(0)).xi

    assert not torch.equal(draw_minibatch(None), draw_minibatch(np.ones(3)))


def test_runs_of_different_sizes_from_one_array_stay_coupled():
    point = np.array([0.5, 0, -1])
    large = mfnode.Trainer(create_spec(np.tile(point, (2, 512, 1))) | {"replicates": 2})
    small = mfnode.Trainer(
        create_spec(point, step=0.2, noise_step=0.1) | {"network": {"particles": 8, "layers": 3}}
    )
    large.step(2)
    small.step(1)
    torch.testing.assert_close(small.theta[0, 0], large.theta[0, 0, :8], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (xr.DataArray(np.ones((2, 512, 3)), dims=["s", "particle", "param"]), "varies along `s`"),
        ([1j], "real"),
    ],
)
def test_an_array_that_would_be_misread_is_rejected(source, message):
    with pytest.raises(mfnode.UserError, match=message):
        mfnode.Trainer(create_spec(source))

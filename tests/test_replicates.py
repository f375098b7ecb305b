"""Replicates are the unit of work: each is trained once, and has the same bits however the work is cut or killed."""

import itertools

import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import mfnode
from mfnode.dynamics.schemes import by_name
from mfnode.pipeline import job
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan
from mfnode.provenance import PROJECT
from mfnode.spec.merging import merge
from mfnode.store import slices
from mfnode.training import recording, shapes

SPEC = {
    "replicates": 5,
    "problem": {"dim": 1},
    "data": {"samples": 7, "holdout": 5},
    "network": {"layers": 2, "particles": 5},
    "training": {"time": 0.4, "step": 0.1, "checkpoint_every": 2},
    "compute": {"device": "cpu"},
}
ON_AUTOGRAD = mfnode.Problem(
    3,
    lambda t, x, a, zeta: a.sort().values[0] * torch.sigmoid(a[1] * x + a[2]),
    terminal_cost=lambda x, zeta: torch.nn.functional.softplus(x - zeta).sum(),
    prior=mfnode.Prior(lambda a: a.cosh().sum()),
)
SPREAD = {
    "base": merge(SPEC, {"replicates": 6, "network.particles": 64, "data.samples": 256}),
    "studies": [{"kind": "contraction"}],
    "job_minutes": 1e-6,
}


def runs_in(folder):
    return len(list(folder.glob("results/runs/*/*.nc")))


@pytest.fixture
def trained(monkeypatch):
    """The replicates of each slice that is trained."""
    seen, run = [], recording.Recorder.run
    monkeypatch.setattr(
        recording.Recorder, "run", lambda self: seen.append(self.trainer.replicates) or run(self)
    )
    return seen


@pytest.mark.parametrize(
    "changes",
    [
        {"training": {"scheme": "underdamped", "traced": 2, "minibatch": 3}, "network.blocks": 3},
        {"problem": {"kind": "bounded"}},
        {"problem": {"kind": "linear_quadratic"}, "training.traced": 1},
        {"problem": {"kind": "classification"}},
        {"problem": {"kind": "interpolation"}},
        {"compute.kernels": "torch", "problem": {"dim": 3, "activation": "softplus"}},
        {"problem": ON_AUTOGRAD},
        {
            "data": {
                "file": str(PROJECT / "data/penguins.csv"),
                "target": "body_mass_g",
                "samples": 40,
                "holdout": None,
                "folds": 5,
            }
        },
    ],
)
def test_adding_replicates_trains_only_the_new_ones_to_the_same_bits(tmp_path, trained, changes):
    spec, path = merge(SPEC, changes), tmp_path / "run.nc"
    whole = mfnode.train(spec)
    trained.clear()
    for count in (1, 3, 5, 2):
        grown = mfnode.train(spec | {"replicates": count}, path).load()
        xr.testing.assert_equal(grown, whole.isel(replicate=slice(count)))
    assert trained == [range(1), range(1, 3), range(3, 5)]
    assert [entry.name for entry in tmp_path.iterdir()] == ["run.nc"]


def test_a_long_run_is_spread_over_jobs_and_keeps_its_bits_as_it_grows(tmp_path, trained):
    fewer = merge(SPREAD, {"base.replicates": 4})
    assert len(Plan(SPREAD).parts("contraction")) > 2
    run_studies(fewer, tmp_path / "spread")
    trained.clear()
    spread = run_studies(SPREAD, tmp_path / "spread")
    assert sorted(itertools.chain(*trained)) == [4, 4, 5, 5]  # of the two runs that take `replicates`
    xr.testing.assert_equal(
        spread["contraction"], run_studies(SPREAD | {"job_minutes": 2}, tmp_path)["contraction"]
    )


def test_clean_leaves_the_work_of_running_and_finished_jobs(tmp_path, trained, monkeypatch):
    save = slices.Slice.save
    monkeypatch.setattr(slices.Slice, "save", lambda *args, **kw: save(*args, **kw) or mfnode.clean(tmp_path))
    config = merge(SPREAD, {"base.replicates": 4, "base.training.time": 0.2})
    for (stage, _, _), each in Plan(config, [], tmp_path).jobs.items():
        if stage in ("sample", "train", "gather"):
            job.carry_out(each.task)
            assert mfnode.clean(tmp_path) == 0
    assert len(list(itertools.chain(*trained))) == 4 * runs_in(tmp_path)
    monkeypatch.undo()
    run_studies(merge(config, {"base.seed": 1}), tmp_path)
    assert mfnode.clean(tmp_path) > 0  # the first seed's data


@pytest.mark.parametrize("scheme", by_name())
def test_a_kill_at_any_write_resumes_to_the_same_bits(tmp_path, killed, scheme):
    """Three schemes, each killed at every one of its writes: over 200 kills."""
    changes = {"replicates": 2, "training": {"scheme": scheme, "time": 1.1}, "compute.save_every": 0}
    spec = merge(SPEC, changes)
    whole = mfnode.train(spec)
    for at in itertools.count(1):
        if not killed(at=at, folder=(folder := tmp_path / str(at)), spec=spec):
            break
        xr.testing.assert_equal(mfnode.train(spec, folder / "run.nc").load(), whole)
        assert [entry.name for entry in folder.iterdir()] == ["run.nc"]
    assert at > 67


@pytest.mark.parametrize("scheme", by_name())
def test_a_run_that_was_saved_at_its_last_step_is_published_without_training(tmp_path, monkeypatch, scheme):
    spec = merge(SPEC, {"training.scheme": scheme})
    whole, save = mfnode.train(spec), slices.Slice.save
    monkeypatch.setattr(shapes, "SLICE", 1)

    def interrupted(self, finished=False):
        save(self)  # as a resume point, though no step is left
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(slices.Slice, "save", interrupted)
        mfnode.train(spec, tmp_path / "run.nc")
    xr.testing.assert_equal(mfnode.train(spec, tmp_path / "run.nc").load(), whole)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6))), st.integers(0, 10), st.integers(0, 24))
def test_gaps_are_what_nothing_holds(pairs, start, stop):
    held = [range(first, first + count) for first, count in pairs]
    found = list(itertools.chain(*slices.gaps(range(start, stop), held)))
    assert found == sorted(set(range(start, stop)).difference(*held))

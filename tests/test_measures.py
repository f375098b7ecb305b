import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import mfnode
from mfnode.measures import assignment, clouds, estimates, transport, verdicts
from mfnode.measures.budget import ErrorModel
from mfnode.measures.estimates import Estimate

seeds, orders = st.integers(0, 10**6), st.sampled_from([1, 2])


@given(seeds, orders)
def test_transport_is_the_best_of_all_matchings(seed, order):
    a, b = np.random.default_rng(seed).normal([[[0]], [[1]]], 1, (2, 5, 3))
    best = min(
        (np.linalg.norm(a - b[list(p)], axis=1) ** order).mean() for p in itertools.permutations(range(5))
    )
    assert transport.exact(a, b, None, None, order) == pytest.approx(best)
    assert transport.exact(a, np.repeat(b, 3, 0), None, None, order) == pytest.approx(best)
    assert transport.exact(a, np.r_[b, a], None, np.repeat([0.2, 0], 5), order) == pytest.approx(best)
    assert transport.sliced(a, b, None, None, order) <= best


@given(seeds, orders, st.sampled_from([100, 300]))
def test_larger_clouds_agree_with_the_general_solver(seed, order, count):
    a, b = np.random.default_rng(seed).normal(size=(2, count, 3))
    general = transport.exact(a, b, np.ones(count), None, order)
    assert transport.exact(a, b, None, None, order) == pytest.approx(general, rel=1e-9)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    seed=seeds,
    shape=st.tuples(st.integers(32, 200), st.sampled_from([1, 2, 9])),
    sizes=st.tuples(st.sampled_from([0, 1e-9, 1, 30]), st.sampled_from([0, 1e-9, 0.1, 1])),
    coupled=st.booleans(),
    ties=st.booleans(),
)
def test_the_assignment_is_as_cheap_as_scipys(seed, shape, sizes, coupled, ties):
    a, b = np.random.default_rng(seed).normal(size=(2, *shape)) * np.reshape(sizes, (2, 1, 1))
    b = a + b if coupled else b
    cost = cdist(a.round(), b.round(), "cityblock") if ties else cdist(a, b, "sqeuclidean")
    found = assignment.partners(cost)
    assert sorted(found) == list(range(len(a)))
    least = cost[linear_sum_assignment(cost)].sum()
    assert cost[range(len(a)), found].sum() == pytest.approx(least, rel=1e-13, abs=0)


@given(seeds, orders)
def test_slicing_is_exact_on_a_line(seed, order):
    rng = np.random.default_rng(seed)
    pair = rng.normal(size=(7, 1)), rng.normal(size=(4, 1)), None, rng.random(4)
    assert transport.sliced(*pair, order) == pytest.approx(transport.exact(*pair, order))


def test_distance_between_runs_with_other_layers_particles_and_times(tmp_path):
    spec = {"replicates": 2, "problem": {"dim": 1}, "data": {"samples": 8, "holdout": 0}}
    a = mfnode.train(
        {**spec, "network": {"layers": 2, "particles": 6}, "training": {"time": 1}}, tmp_path / "a.nc"
    )
    other = {"network": {"layers": 3, "particles": 4}, "training": {"time": 2, "checkpoint_every": 20}}
    b = mfnode.train({**spec, **other}, tmp_path / "b.nc")
    found = mfnode.distance(tmp_path / "a.nc", tmp_path / "b.nc", tmp_path / "d.nc")["w2t"]
    x, y = (run["theta"].sel(s=1, replicate=1).values for run in (a, b))
    sixths = [transport.exact(x[k // 3].repeat(2, 0), y[k // 2].repeat(3, 0), None, None) for k in range(6)]
    assert (found.dims, list(found["s"])) == (("replicate", "s"), [0, 1])
    assert float(found.sel(s=1, replicate=1)) == pytest.approx(np.sqrt(np.mean(sixths)))
    reference = mfnode.distance(a, a.isel(s=[-1], replicate=[0]))["w2t"]
    assert (reference == 0).values.tolist() == [[False, False, True], [False] * 3]


def test_a_slopes_interval_covers_the_truth():
    rng, x = np.random.default_rng(0), np.array([8, 16, 32, 64])
    intervals = [
        estimates.log_gradient(np.log(x), rng.chisquare(8, (16, 4)) / x).interval for _ in range(1000)
    ]
    assert np.mean([low < -1 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.028)


@pytest.mark.parametrize(
    ("value", "error", "verdict"),
    [
        (-1.05, 0.02, "confirmed"),
        (-1.2, 0.02, "sharper"),
        (-1.2, 0.05, "confirmed"),
        (-0.8, 0.02, "contradicted"),
        (-0.8, 0.04, "inconclusive"),
        (-np.inf, 0, "inconclusive"),
        (-1, 0.06, "inconclusive"),
        (-0.88, 0.02, "inconclusive"),
        (np.nan, np.nan, "inconclusive"),
    ],
)
def test_the_verdict_on_a_rate(value, error, verdict):
    assert verdicts.rate(Estimate(value, error, 100), -1, 0.1, faster=-1) == verdict


def test_the_verdict_on_a_value():
    cases = ((1.03, 0.01, 0), (1.06, 0.01, 0), (1.05, 0.01, 0), (1.05, 0.01, 0.02), (1.0, 0.03, 0))
    found = [verdicts.identity(Estimate(value, error, 16), 1, stated) for value, error, stated in cases]
    assert found == ["confirmed", "contradicted", "inconclusive", "confirmed", "inconclusive"]


def test_few_replicates_of_a_skewed_error_seldom_miss_and_mostly_cover():
    squares = np.random.default_rng(0).chisquare(2, (2000, 4)) / 2
    found = [estimates.mean_of_squares(each) for each in squares]
    assert sum(verdicts.identity(estimate, 1) == "contradicted" for estimate in found) <= 2
    assert 0.9 < np.mean([estimate.interval[0] < 1 < estimate.interval[1] for estimate in found]) < 0.99


def test_entropy_and_the_stein_test_on_a_gaussian():
    z = np.random.default_rng(0).normal(size=(4000, 2))
    assert clouds.differential_entropy(2 * z) == pytest.approx(np.log(2 * np.pi * np.e * 4), abs=0.08)
    few = z[None, :256]
    assert clouds.stein_p_value(few, -few) > 0.01 > clouds.stein_p_value(few * 2**0.5, -few * 2**0.5)


@given(st.floats(1e-6, 1e-3))
def test_a_plan_meets_its_target_and_spends_it(error):
    model = ErrorModel(time=0.1, rate=2, samples=0.05, particles=0.2, step=0.3, order=2)
    assert 0.9 * error < model(*model.cheapest(error, 0.05, 4)) <= error * (1 + 1e-9)

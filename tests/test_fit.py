"""`fit`, `predict` and the study `prediction`."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mfnode
from mfnode.cli import tables
from mfnode.errors import UserError
from mfnode.measures import linear
from mfnode.spec.yaml_io import read_yaml

QUICK = {"training.time": 30}


def rmse(a, b):
    return float(np.sqrt(np.mean(np.square(np.asarray(a) - np.asarray(b)))))


def invoke(command, *words):
    CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def penguins(root):
    return pd.read_csv(root / "data/penguins.csv")


@pytest.fixture(scope="module")
def mass(penguins):
    return mfnode.fit(penguins, "body_mass_g", settings=QUICK)


def test_defaults_learn_a_curved_surface_down_to_its_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1400, 2))
    y = 500 + 100 * (np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1]) + rng.normal(0, 20, 1400)
    model = mfnode.fit(x[:400], y[:400])
    assert rmse(mfnode.predict(model, x[400:])["prediction"], y[400:]) < 1.25 * 20  # a plane has 150


@pytest.mark.parametrize(("rows", "columns", "noise"), [(30, 3, 1), (60, 8, 3)])
def test_defaults_keep_up_with_ridge_on_small_noisy_linear_tables(rows, columns, noise):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows + 2000, columns))
    y = x @ rng.normal(size=(columns, 1)) + rng.normal(0, noise, (len(x), 1))
    ours = mfnode.predict(mfnode.fit(x[:rows], y[:rows]), x[rows:])[["prediction"]]
    assert rmse(ours, y[rows:]) < 1.05 * rmse(
        linear.predict(linear.ridge(x[:rows], y[:rows]), x[rows:]), y[rows:]
    )


def test_a_classifier_separates_what_no_line_does():
    x = np.random.default_rng(0).normal(size=(800, 2))
    y = np.where(x[:, 0] * x[:, 1] > 0, 3, 7)
    model = mfnode.fit(x[:300], y[:300], classify=True, settings={"training.time": 150})
    found = mfnode.predict(model, x[300:])
    assert (found["prediction"] == y[300:]).mean() > 0.9
    np.testing.assert_allclose(found["probability_3"] + found["probability_7"], 1, atol=1e-6)
    assert ((found["probability_3"] > 0.5) == (found["prediction"] == 3)).all()


def test_predictions_are_the_stored_networks_late_outputs_in_grams(penguins, mass):
    """By plain NumPy, from the file's own states."""
    late = mass["theta"].sel(s=mass["s"] > mass["s"][-1] / 2).to_numpy().astype(float)
    d, known, outputs = mass.sizes["state"], penguins["body_mass_g"].dropna(), []
    x0, scale = mass["xi"].to_numpy()[0], json.loads(mass.attrs["encoding"])[0]["residual_scale"]
    for control in late[0]:
        x = x0
        for a in control:  # T / n is 1
            inner = np.einsum("ijm,sm->sij", a[:, d:-d].reshape(-1, d, d), x) + a[:, -d:]
            x = x + (a[:, :d] * np.tanh(inner)).mean(1)
        outputs.append(x0[:, -2] + scale * x[:, -1])
    expected = known.mean() + known.std(ddof=0) * np.mean(outputs, 0)
    found = mfnode.predict(mass.sel(replicate=0), penguins.loc[known.index])["prediction"]
    np.testing.assert_allclose(np.sort(found), np.sort(expected), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "table"), [("regressor", "penguins"), ("classifier", "penguins"), ("series", "series")]
)
def test_models_of_the_last_release_predict_as_they_did(root, name, table):
    folder = root / "tests/fixtures"
    expected = pd.read_csv(folder / f"{name}_v1_predictions.csv")
    found = mfnode.predict(folder / f"{name}_v1.nc", folder / f"{table}_v1.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-5, atol=1e-6, check_dtype=False)


def test_columns_match_by_name_and_every_row_is_kept(penguins, mass, caplog, monkeypatch):
    monkeypatch.setattr("mfnode.tabular.models.predict.log.propagate", True)
    expected = mfnode.predict(mass, penguins)["prediction"]
    assert len(expected) == 344 and expected.notna().all()
    other = (
        penguins.drop(columns="body_mass_g").iloc[::-1, ::-1].rename(columns=str.upper).assign(prediction=1)
    )
    other.loc[0, "ISLAND"] = "Atlantis"
    found = mfnode.predict(mass, other)
    np.testing.assert_allclose(found["prediction"][:-1], expected[:0:-1], rtol=1e-5)
    assert (found.index == other.index).all() and (found["input_prediction"] == 1).all()
    assert "'Atlantis'" in caplog.text and "'sex' is missing in 11 rows" in caplog.text
    with pytest.raises(UserError, match="no column 'sex'"):
        mfnode.predict(mass, penguins.drop(columns="sex"))


def test_the_commands_need_only_the_model_and_never_replace_an_input(tmp_path, penguins, mass):
    old, new, model, out = (tmp_path / name for name in ("old.csv", "new.tsv", "model.nc", "out.csv"))
    penguins.assign(ring=range(344)).to_csv(old, sep=";", decimal=",", index=False)
    penguins.to_csv(new, sep="\t", index=False)
    words = [old, "--target", "Body Mass G", "--ignore", "ring", "--set", "training.time=3e1", "-o"]
    with pytest.raises(UserError, match="is an input"):
        invoke(tables.fit, *words, old)
    invoke(tables.fit, *words, model)
    old.unlink()
    invoke(tables.predict, model, new, "-o", out)
    np.testing.assert_allclose(
        pd.read_csv(out)["prediction"], mfnode.predict(mass, penguins)["prediction"], rtol=1e-4
    )
    assert "theta" in xr.load_dataset(model)
    for path in (model, new):
        with pytest.raises(UserError, match="is an input"):
            invoke(tables.predict, model, new, "-o", path)


def test_several_targets_each_get_a_column(penguins):
    targets = ["body_mass_g", "flipper_length_mm"]
    found = mfnode.predict(mfnode.fit(penguins, targets, settings=QUICK), penguins).dropna()
    for name in targets:
        assert rmse(found[f"prediction_{name}"], found[name]) < found[name].std() / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((9, 2)), np.ones(8)), "X has 9 rows and y has 8"),
        ((np.eye(3), [1, 2, 3]), "A fit needs 5 or more"),
        ((pd.DataFrame({"x": [1, 2, "three", 4, 5], "y": range(5)}), "y"), "the table, row 3, column 'x'"),
        ((pd.DataFrame({"x": range(6), "y": "same"}), "y"), "two classes or more"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        mfnode.fit(*arguments)


@pytest.mark.parametrize(
    "problem", [{"dim": 2, "extra_states": 1}, {"kind": "classification"}, {"kind": "bounded"}]
)
def test_any_run_maps_new_points_as_its_flow_does(problem):
    run = mfnode.train({"replicates": 2, "problem": problem, "training": {"time": 0.1}})
    xi, one = run["xi"].to_numpy()[1, :7], run.isel(replicate=1, s=-1)
    found = mfnode.predict(one, xi[:, xi.any(0)])
    np.testing.assert_allclose(
        found.filter(like="state_"), mfnode.flow(one)(xi).detach(), rtol=1e-5, atol=1e-6
    )
    each = [mfnode.predict(run.sel(replicate=[index]), xi)["state_0"] for index in (0, 1)]
    np.testing.assert_allclose(mfnode.predict(run, xi)["state_0"], np.mean(each, 0))
    with pytest.raises(UserError, match="a column for each of its"):
        mfnode.predict(run, np.ones((3, 9)))


def filled_over_lines(table, gap, **data):
    given = table.assign(level=table["level"].mask(gap))
    model = mfnode.fit(given, "level", settings={"data": {"time": "day", **data}})
    found = mfnode.predict(model, given.sample(frac=1, random_state=0))["prediction"].sort_index()
    np.testing.assert_array_equal(found[~gap], table["level"][~gap])
    lines = given["level"].interpolate()
    return rmse(found[gap], table["level"][gap]) / rmse(lines[gap], table["level"][gap]), model


def test_a_real_cycle_is_followed_through_long_gaps(root):
    table = (
        pd.read_csv(root / "data/co2.csv").set_axis(["day", "level"], axis=1)[-300:].reset_index(drop=True)
    )
    ratio, model = filled_over_lines(table, (table.index + 50) % 90 < 20)
    assert ratio < 0.5
    assert "beside straight lines" in model.attrs["validation"]


def test_a_random_walk_is_filled_as_by_lines_and_without_the_network():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": range(300), "level": rng.normal(size=300).cumsum()})
    ratio, model = filled_over_lines(table, (rng.random(300) < 0.2) & (table.index % 299 > 0))
    assert ratio < 1.05 and model.attrs["stop_at"] == 0


def test_the_network_is_kept_where_it_sees_what_the_smoother_does_not():
    """A level that drifts up and is reset at 1 jumps in a gap if it comes out lower."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat(range(32), 100), "day": np.tile(range(100), 32)})
    table["level"] = rng.uniform(0.02, 0.4, 3200).cumsum() % 1
    gap = (table["day"] % 99 > 0) & (table.index % 5 == 2)
    ratio, model = filled_over_lines(table, gap, series="site")
    assert model.attrs["stop_at"] > 0
    alone = mfnode.predict(model.isel(s=[0]), table.assign(level=table["level"].mask(gap)))["prediction"]
    lines = table["level"].mask(gap).interpolate()
    assert ratio < 0.985 * rmse(alone[gap], table["level"][gap]) / rmse(lines[gap], table["level"][gap])


def test_public_functions_give_the_same_results_from_several_threads(tmp_path, penguins):
    def work(name):
        path, run = tmp_path / f"model {name}.nc", tmp_path / f"run {name}.nc"
        mfnode.fit(penguins[::4], "body_mass_g", path, settings={"training.time": 2, "replicates": 1})
        mfnode.train({"replicates": 1, "training": {"time": 0.2}}, run).close()
        ends = mfnode.flow(run)(np.ones((1, 2))).detach().numpy()
        return [
            *mfnode.predict(path, penguins[:5])["prediction"],
            *ends[0],
            *mfnode.predict(run, [[0, 1]])["state_0"],
        ]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [work("alone")] * 4


FIRST_USE = """
import sys
from concurrent.futures import ThreadPoolExecutor

import mfnode

with ThreadPoolExecutor(len(mfnode.__all__)) as pool:
    list(pool.map(lambda name: getattr(mfnode, name), mfnode.__all__))

def fit(name):
    mfnode.fit(sys.argv[1], "body_mass_g", f"{name}.nc", settings={"training.time": 1, "replicates": 1})

with ThreadPoolExecutor(4) as pool:
    list(pool.map(fit, range(4)))
"""


def test_several_threads_may_be_the_first_to_use_the_library(root, tmp_path):
    command = [sys.executable, "-c", FIRST_USE, root / "data/penguins.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("*.nc"))) == 4


@pytest.fixture
def shipped(root, run_study, tmp_path):
    """The scores of a study in the default config."""
    (tmp_path / "data").symlink_to(root / "data")

    def scores(name):
        config = read_yaml(root / "config/config.yaml")
        study = run_study(config["base"], **next(each for each in config["studies"] if each["name"] == name))
        return study["score"].mean("replicate").to_series(), study.attrs["notes"]

    return scores


def test_penguin_species_are_told_apart(shipped):
    scores, _ = shipped("penguin_species")
    assert scores["network"] >= 0.96
    assert scores["majority class"] == pytest.approx(152 / 344, abs=0.02)


def test_penguin_mass_is_scored_in_grams(shipped):
    scores, notes = shipped("penguin_mass")
    assert "342 rows" in notes and "starts from the linear fit" in notes
    assert 270 < scores["least squares"] < 320
    assert scores["network"] < 1.05 * scores["ridge regression"]


def test_example_3_beats_last_value_and_says_how_it_compares_with_lines(shipped):
    scores, notes = shipped("paths")
    assert max(scores["network"], scores["refined network"]) < 0.8 * scores["last value"]
    assert "better than last value" in notes and "between observations" in notes and "synthetic" in notes


def test_a_series_study_says_how_much_is_the_networks(root, run_study):
    data = {
        "file": str(root / "data/co2.csv"),
        "time": "date",
        "target": "co2",
        "holdout": 2000,
        "linear_start": True,
    }
    base = {"replicates": 2, "problem": {"kind": "interpolation", "input": "offline"}, "data": data}
    network = {
        "network": {"layers": 16, "particles": 4},
        "init": {"scale": {"a1": 0, "a2": 1, "a3": 1, "b": 1}},
    }
    study = run_study(base | network | {"training": {"sigma": 0, "time": 0.05}}, kind="prediction")
    scores = study["score"].mean("replicate").to_series()
    assert scores["network"] == pytest.approx(scores["smoother"], rel=0.01)  # it has hardly moved
    assert 0.3 < scores["smoother"] < scores["linear interpolation"] < scores["last value"]
    assert "Its own part" in study.attrs["notes"]

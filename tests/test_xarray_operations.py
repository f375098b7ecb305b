"""A stored result that went through xarray's ordinary operations gives the right result, or a UserError."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import mfnode
from mfnode.errors import UserError
from mfnode.measures.budget import ErrorModel
from mfnode.report.runs import pictures_of
from mfnode.spec.merging import merge
from mfnode.store.validation import select_end_state
from mfnode.studies.planning import Choice

FIXTURES = Path(__file__).parent / "fixtures"
SPEC = {
    "replicates": 2,
    "problem": {"dim": 1},
    "data": {"samples": 8, "holdout": 0},
    "network": {"layers": 2, "particles": 4, "blocks": 2},
    "training": {"scheme": "underdamped", "time": 0.2, "step": 0.1, "checkpoint_every": 1},
    "compute": {"kernels": "torch"},
}
POINTS = np.array([[-1.0], [0.5]])
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["x", "y"])
FIT_SETTINGS = {
    "training.time": 0.4,
    "replicates": 2,
    "data.holdout": 0.3,
    "data.encoding": "plain",
    "compute.kernels": "torch",
}


def reverse(dimension):
    return lambda run: run.isel({dimension: slice(None, None, -1)})


def convert_labels_to_bytes(run):
    return run.assign_coords(param=run["param"].to_numpy().astype("S"))


def split_and_concatenate(run):
    return xr.concat([run.isel(s=[index]) for index in range(run.sizes["s"])], "s", data_vars="all")


READERS = {
    "flow": lambda run, _: mfnode.flow(run, replicate=1)(POINTS).detach().numpy(),
    "predict": lambda run, _: mfnode.predict(run, POINTS)["prediction"].to_numpy(),
    "distance": lambda run, original: mfnode.distance(run, original)["w2t"].to_numpy(),
    "init.from": lambda run, _: (
        select_end_state(run)[0].sortby(["replicate", "param"]).to_dataarray().to_numpy()
    ),
}
LOSSLESS_OPERATIONS = {
    **{
        f"reverse {dimension}": reverse(dimension)
        for dimension in ("replicate", "s", "t", "param", "sample", "block")
    },
    "transpose": lambda run: run.transpose(),
    "swap blocks": lambda run: run.roll(particle=4, roll_coords=True),
    "float64": lambda run: run.astype(float),
    "bytes": convert_labels_to_bytes,
    "concat": split_and_concatenate,
    "merge": lambda run: xr.merge([run[["theta"]], run.drop_vars("theta")], compat="override"),
    "where": lambda run: run.where(run["s"] >= 0),
    "reset_coords": lambda run: run.reset_coords(),
    "new dimension": lambda run: run.expand_dims(trial=[3]),
}
LOSSY_OPERATIONS = {
    "mean": (lambda run: run.mean("replicate", keep_attrs=True), "coordinate|particles of no run"),
    "where": (lambda run: run.where(run["replicate"] == 0), "missing values|varies along"),
    "integers": (lambda run: run.astype(int), "dtype"),
    "rename": (lambda run: run.rename(s="time"), "varies along `time`"),
    "drop_attrs": (lambda run: run.drop_attrs(), "attribute `spec`"),
    "block": (lambda run: run.isel(block=1, drop=True), "coordinate `block`"),
    "layer": (lambda run: run.isel(t=[0]), "all 2 of its layers"),
    "no depths": (lambda run: run.drop_vars("t"), "coordinate `t`"),
    "stack": (lambda run: xr.concat([run, run], "trial", data_vars="all"), "varies along `trial`"),
    "repeat": (lambda run: run.isel(replicate=[1, 1]), "repeats a value"),
    "empty": (lambda run: run.isel(s=slice(0)), "empty along `s`"),
}


@pytest.fixture(scope="module")
def run():
    return mfnode.train(SPEC)


@pytest.fixture(scope="module")
def expected(run):
    return {name: read(run, run) for name, read in READERS.items()}


@pytest.fixture(scope="module")
def model():
    return mfnode.fit(TABLE, "y", settings=FIT_SETTINGS)


def assert_same_results(changed, run, expected):
    for name in ("flow", "predict", "distance", "init.from"):
        actual = READERS[name](changed, run)
        if name == "flow" and changed["block"][0] == 1:  # the default block is the first that is selected
            actual = mfnode.flow(changed, replicate=1, block=0)(POINTS).detach().numpy()
        np.testing.assert_allclose(actual, expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", LOSSLESS_OPERATIONS)
def test_lossless_operation_changes_no_result(run, expected, name):
    assert_same_results(LOSSLESS_OPERATIONS[name](run), run, expected)


@settings(max_examples=3)
@given(names=st.lists(st.sampled_from(list(LOSSLESS_OPERATIONS)[:-1]), min_size=2, max_size=4, unique=True))
def test_composed_lossless_operations_change_no_result(run, expected, names):
    changed = run
    for name in names:
        changed = LOSSLESS_OPERATIONS[name](changed)
    assert_same_results(changed, run, expected)


@pytest.mark.parametrize("name", LOSSY_OPERATIONS)
def test_lossy_operation_is_rejected_with_its_cause(run, name):
    operation, cause = LOSSY_OPERATIONS[name]
    for read in (*READERS.values(), lambda changed, _: mfnode.certify(changed)):
        with pytest.raises(UserError, match=cause):
            read(operation(run), run)


def test_certificate_and_figure_do_not_depend_on_layout(run):
    changed = convert_labels_to_bytes(run.roll(particle=4, roll_coords=True)).transpose()
    changed = reverse("s")(reverse("t")(changed))
    xr.testing.assert_allclose(mfnode.certify(reverse("param")(changed)), mfnode.certify(run))
    (actual, actual_plots), (original, plots) = (
        pictures_of(changed.roll(particle=4, roll_coords=True)),
        pictures_of(run),
    )
    xr.testing.assert_allclose(actual, original)
    assert actual_plots == plots


@pytest.mark.filterwarnings("ignore:.*Zarr")
def test_zarr_round_trip_has_distance_zero(tmp_path):
    with xr.open_dataset(FIXTURES / "format2/run.nc") as stored:
        stored.to_zarr(tmp_path / "run.zarr")
    xr.open_zarr(tmp_path / "run.zarr").to_netcdf(tmp_path / "copy.nc")
    assert mfnode.distance(tmp_path / "copy.nc", FIXTURES / "format2/run.nc")["w2t"].max() == 0


@pytest.mark.parametrize("dropped", [[], ["attribute_digest"], ["cost_train"]])
def test_selection_from_runs_with_different_models_is_rejected(run, dropped):
    other = mfnode.train(merge(SPEC, {"problem.activation": "softplus"}))
    second = xr.concat([run, other], "activation", data_vars="all").isel(activation=1).drop_vars(dropped)
    for read in (mfnode.flow, mfnode.certify, lambda changed: mfnode.predict(changed, POINTS)):
        with pytest.raises(UserError, match="only the first run's"):
            read(second)


def test_selection_from_runs_with_different_sigma_is_rejected_only_where_sigma_is_read(run):
    other = mfnode.train(merge(SPEC, {"training.sigma": 0.1}))
    second = xr.concat([run, other], "sigma", data_vars="all").isel(sigma=1)
    torch.testing.assert_close(mfnode.flow(second)(POINTS), mfnode.flow(other)(POINTS))
    assert mfnode.distance(second, other)["w2t"].max() == 0
    for read in (mfnode.certify, lambda changed: mfnode.train({**SPEC, "init": {"from": changed}})):
        with pytest.raises(UserError, match="only the first run's"):
            read(second)
    xr.testing.assert_identical(mfnode.certify(second.assign_attrs(other.attrs)), mfnode.certify(other))


def test_replicate_without_its_coordinate_predicts_with_its_own_encoding(model):
    expected = mfnode.predict(model.isel(replicate=1), TABLE)
    for changed in (
        model.isel(replicate=1, drop=True),
        model.isel(replicate=[1]).assign_coords(replicate=[0]),
    ):
        pd.testing.assert_frame_equal(mfnode.predict(changed, TABLE), expected)
    with pytest.raises(UserError, match="coordinate `replicate`"):
        mfnode.predict(model.drop_vars("attribute_digest").isel(replicate=1, drop=True), TABLE)


def test_model_with_another_encoding_or_none_is_rejected(model):
    rescaled = mfnode.fit(TABLE.assign(y=1024 * TABLE["y"]), "y", settings=FIT_SETTINGS)
    with pytest.raises(UserError, match="only the first run's"):
        mfnode.predict(xr.concat([model, rescaled], "unit", data_vars="all").isel(unit=1), TABLE)
    without_encoding = model.copy()
    without_encoding.attrs = {name: value for name, value in model.attrs.items() if name != "encoding"}
    with pytest.raises(UserError, match="attribute `encoding`"):
        mfnode.predict(without_encoding, TABLE)


def test_optimum_without_its_weights_is_rejected():
    optimum = xr.load_dataset(FIXTURES / "format2/optimum.nc")
    for read in (mfnode.flow, mfnode.figure, lambda changed: mfnode.distance(changed, optimum)):
        with pytest.raises(UserError, match="lacks the variable `weight`"):
            read(optimum.drop_vars("weight"))
    with pytest.raises(UserError, match="does not sum to 1"):
        mfnode.flow(optimum.isel(particle=slice(5)))


def test_plan_does_not_depend_on_layout_and_rejects_a_partial_study():
    study = xr.load_dataset(FIXTURES / "generalisation_v1.nc")
    xr.testing.assert_allclose(mfnode.plan(study.transpose(), 1e-2), mfnode.plan(study, 1e-2))
    for changed in (
        study.isel(samples=0),
        study.drop_attrs(),
        xr.concat([study, study], "copy", data_vars="all"),
    ):
        with pytest.raises(UserError, match=r"study|attribute"):
            mfnode.plan(changed, 1e-2)
    with pytest.raises(UserError, match="`samples`"):
        mfnode.figure(study.isel(samples=0))


def test_plan_rejects_the_error_model_of_another_study():
    study = xr.load_dataset(FIXTURES / "generalisation_v1.nc")
    constants, sizes = json.loads(study.attrs["error_model"]), np.arange(1.0, 7.0)
    study = study.assign_coords({f"unseen_{name}": ("unseen", sizes) for name in Choice._fields})
    study["sharper"][:] = ErrorModel(**constants)(sizes, sizes, sizes, sizes)
    assert mfnode.plan(study, 100.0)["error"].max() <= 100
    other = json.dumps({name: 2 * value for name, value in constants.items()})
    with pytest.raises(UserError, match="`error_model` does not describe"):
        mfnode.plan(study.assign_attrs(error_model=other), 100.0)

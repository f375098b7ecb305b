"""Data frames of any library, the kinds of columns, and the arguments of `fit` and `predict`."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor

import mfnode
from mfnode.cli import commands
from mfnode.errors import UserError
from mfnode.spec.data import DataKeys
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.files import read_table

SETTINGS = {"training.time": 0.4, "replicates": 1, "data.encoding": "plain", "compute.kernels": "torch"}
X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
Y = (2 * X["a"] - X["b"]).to_numpy()
CONVERSIONS = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "structured": lambda frame: frame.to_records(index=False),
    "records": lambda frame: frame.to_dict("records"),
    "mapping": lambda frame: frame.to_dict("list"),
    "xarray": lambda frame: frame.to_xarray(),
}


@pytest.fixture(scope="module")
def model():
    return mfnode.fit(X, Y, settings=SETTINGS)


def predict_values(model, table, **options):
    return mfnode.predict(model, table, **options)["prediction"].to_numpy()


def make_columns(cells, **keys):
    return Columns(read_table(pd.DataFrame({"x": cells})), DataKeys.parse(keys))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_named_columns_are_matched_by_name(model, name):
    np.testing.assert_array_equal(
        predict_values(model, CONVERSIONS[name](X[["b", "a"]])), predict_values(model, X)
    )


@pytest.mark.parametrize("convert", [torch.tensor, sparse.csr_array, np.ndarray.tolist])
def test_unnamed_columns_are_matched_by_position(model, convert):
    np.testing.assert_array_equal(predict_values(model, convert(X.to_numpy())), predict_values(model, X))


@pytest.mark.parametrize(("name", "target"), [("lazy", pl.Series(Y)), ("arrow", pa.chunked_array([Y]))])
def test_fit_keeps_the_names_of_any_frame(model, name, target):
    fitted = mfnode.fit(CONVERSIONS[name](X), target, settings=SETTINGS)
    np.testing.assert_array_equal(predict_values(fitted, X[["b", "a"]]), predict_values(model, X))


def test_arrow_dictionary_column_is_categorical():
    frame = pa.table({"x": pa.array(["1", "2"]).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype)
    assert Columns(read_table(frame)).kind("x") == "text"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0", "74.5 bhp", "80 bhp"], [0, 74.5, 80]),
        (["***", "0.25", "*****", "-1", "---"], [np.nan, 0.25, np.nan, -1, np.nan]),
    ],
)
def test_mostly_numeric_column_is_numeric(cells, values):
    columns = make_columns(cells)
    assert columns.kind("x") == "number"
    np.testing.assert_array_equal(columns.numbers("x"), values)


@pytest.mark.parametrize(
    ("exceptions", "form"),
    [
        (["unknown"], "{} bhp"),
        (["950"], "{}k"),
        (["12 lb"] * 12, "{} kg"),
        (["5k"], "{}"),
        ([f"<{limit}" for limit in range(12)], "{}"),
        ([f"error {code}" for code in range(12)], "{}.5"),
    ],
)
def test_exception_in_a_mostly_numeric_column_is_an_error_with_its_row(exceptions, form):
    columns = make_columns([*map(form.format, range(1, 31)), *exceptions])
    assert columns.kind("x") == "number"
    with pytest.raises(UserError, match="row 31"):
        columns.numbers("x")


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", *["3rd"] * 9],
        [f"{row}{seat}" for row in range(1, 20) for seat in "ABCDEF"],
        ["*", "**", "***", "ns"],
        ["10.0.0.1", "10.0.0.2", "192.168.1.1"],
    ],
)
def test_codes_with_digits_or_asterisks_are_categories(cells):
    assert make_columns(cells).kind("x") == "text"


@settings(max_examples=12)
@given(
    instant=st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2099, 1, 1)),
    date_format=st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%G-W%V-%u", "%GW%V%u", "%Y-%j", "%Y%j"]),
    time_format=st.sampled_from(["%H:%M:%S,%f", "%H%M%S.%f"]),
    offset=st.sampled_from(
        [("", 0), ("Z", 0), ("+01", 60), ("-0330", -210), ("+05:45", 345), ("−08:00", -480)]
    ),
)
def test_iso_8601_instant_is_read_exactly(instant, date_format, time_format, offset):
    columns = make_columns([instant.strftime(f"{date_format}T{time_format}") + offset[0]])
    expected = (instant - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1) - offset[1] / 1440
    assert columns.kind("x") == "date"
    assert columns.days("x")[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["1970-W02", "1970-W02-3", "1970-032", "1970-01-02"], [4, 6, 31, 1]),
        (
            ["1970-01-01T18", "1970-01-01T01,5", "1970-01-01T00:01,5", "19700101T2400"],
            [0.75, 1 / 16, 1 / 960, 1],
        ),
        (["T1800", "18:00:00Z", "12:00+06:00"], [0.75, 0.75, 0.25]),
        (["P1DT12H", "P2W", "PT0,5H"], [1.5, 14, 1 / 48]),
        (["18.00.00", "06.00.00"], [0.75, 0.25]),
        (["13/01/1970 18.00.00"], [12.75]),
        (["13.01.70", "14.01.70"], [12, 13]),
    ],
)
def test_date_time_and_duration_forms_are_read_in_days(cells, days):
    columns = make_columns(cells)
    assert columns.kind("x") == "date"
    np.testing.assert_allclose(columns.days("x"), days)


@pytest.mark.parametrize("cell", ["2023-366", "2021-W53-1"])
def test_nonexistent_iso_date_is_an_error(cell):
    with pytest.raises(UserError, match="row 2"):
        make_columns(["2020-001", cell]).days("x")


def test_integers_are_dates_only_as_the_times_of_a_series():
    columns = make_columns([2023364, 2023365, 2024001])
    assert columns.kind("x") == "number"
    np.testing.assert_array_equal(np.diff(columns.times("x")[0]), [1, 1])


def test_dotted_time_that_is_also_a_date_is_predicted_as_a_time():
    table = pd.DataFrame({"time": [f"{hour:02d}.00.00" for hour in range(24)], "y": np.arange(24.0)})
    model = mfnode.fit(table, "y", settings=SETTINGS)
    assert predict_values(model, {"time": ["13.05.12"]}) == predict_values(model, {"time": ["13:05:12"]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sheet": "Data"}, "not a workbook"),
        ({"date_format": "%d/%m/%Y"}, "no column"),
        ({"seed": 1, "settings": {"seed": 2}}, "Give only one"),
        ({"missing": [-1], "settings": {"data.missing": [-2]}}, "Give only one"),
        ({"classify": False, "settings": {"problem.kind": "classification"}}, "Give only one"),
        ({"settings": {"data.target": "b"}}, "argument `target`"),
        ({"target": "word", "classify": False}, "needs numbers"),
        ({"classify": True, "settings": {"data.time": "b"}}, "series"),
        ({"ignore": "a"}, "also a target"),
    ],
)
def test_fit_rejects_an_argument_that_it_would_not_use(arguments, message):
    with pytest.raises(UserError, match=message):
        mfnode.fit(X.assign(word=["u", "v"] * 15), **{"target": "a", **arguments})


@pytest.mark.parametrize("arguments", [{"sheet": "Data"}, {"date_format": "%d/%m/%Y"}, {"code": __file__}])
def test_predict_rejects_an_argument_that_it_would_not_use(model, arguments):
    with pytest.raises(UserError, match=r"[Ll]eave"):
        mfnode.predict(model, X, **arguments)


def test_predict_rejects_a_phi_that_reads_zeta(tmp_path):
    (code := tmp_path / "problem.py").write_text(
        "import mfnode\n\n"
        "def build():\n"
        "    return mfnode.Problem(params=1, phi=lambda t, x, a, zeta: a * (x + zeta))\n"
    )
    spec = {
        "replicates": 1,
        "problem": {"kind": "custom", "factory": f"{code}:build"},
        "data": {"samples": 4, "holdout": 0},
        "network": {"layers": 2, "particles": 2},
        "training": {"time": 0.1, "step": 0.1},
        "compute": {"kernels": "torch"},
    }
    with pytest.raises(UserError, match="phi reads zeta"):
        mfnode.predict(mfnode.train(spec), [[1.0]], code=code)


def test_tilde_is_the_home_directory_in_every_path(model, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv(home / "table.csv", index=False)
    mfnode.fit("~/table.csv", "y", "~/model.nc", settings=SETTINGS)
    result = CliRunner().invoke(commands, ["predict", "~/model.nc", "~/table.csv", "-o", "~/out.csv"])
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(
        pd.read_csv(home / "out.csv")["prediction"], predict_values(model, X), atol=1e-5
    )
    mfnode.distance("~/model.nc", "~/model.nc", "~/distance.nc")
    assert (home / "distance.nc").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_estimator_treats_every_number_as_data():
    amounts = np.r_[25000, 25000, np.arange(28.0)]
    table = pd.DataFrame({"amount": amounts, "id": np.arange(30), "code": np.r_[-999, np.arange(29) % 9]})
    for inputs, target in ((table.to_numpy(), amounts), (table, np.arange(30.0))):
        assert mfnode.MeanFieldRegressor(SETTINGS).fit(inputs, target).score(inputs, target) > 0.99


def test_estimator_accepts_named_frames_and_sparse_matrices(model):
    estimator = mfnode.MeanFieldRegressor(SETTINGS).fit(pl.from_pandas(X), pl.Series(Y))
    assert estimator.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(
        estimator.predict(pa.Table.from_pandas(X[["b", "a"]])), predict_values(model, X)
    )
    matrix = sparse.coo_array(X.to_numpy())
    np.testing.assert_array_equal(estimator.fit(matrix, Y).predict(matrix), predict_values(model, X))


def test_estimator_sets_single_settings_and_rejects_sample_weights():
    estimator = mfnode.MeanFieldRegressor(SETTINGS)
    changed = clone(estimator).set_params(settings__network__particles=3)
    assert changed.fit(X, Y).run_.sizes["particle"] == 3
    assert estimator.settings == SETTINGS
    with pytest.raises(ValueError, match="does not support `sample_weight`"):
        estimator.fit(X, Y, sample_weight=np.ones(30))
    assert BaggingRegressor(estimator, 1, random_state=0).fit(X, Y).score(X, Y) > 0.99

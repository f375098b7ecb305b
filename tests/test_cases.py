"""Ordinary files that are easy to misread. Each gives its right result, or a question that names the option."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfnode
from mfnode.errors import UserError

CASES = Path(__file__).parent / "cases/tables"
START = {"training.time": 0.4, "replicates": 1}  # these tables are linear, so the start is the answer


def fit(name, **options):
    return mfnode.fit(CASES / name, "y", settings=START, **options)


def predicted(model, table):
    return mfnode.predict(model, CASES / table if isinstance(table, str) else table)["prediction"].to_numpy()


def error(model, name):
    found = mfnode.predict(model, CASES / name)
    return np.sqrt(np.mean((found["prediction"] - found["y"].astype(float)) ** 2))


def layout(model):
    return json.loads(model.attrs["encoding"])[0]


def fills(table, time, series=None, **options):
    """The values in the gaps."""
    table = CASES / table if isinstance(table, str) else table
    model = mfnode.fit(table, "v", settings={"data": {"time": time, "series": series}}, **options)
    found = mfnode.predict(model, table)
    return found["prediction"][pd.to_numeric(found["v"], errors="coerce").isna()].to_numpy()


@pytest.fixture(scope="module")
def plain():
    return fit("plain.csv")


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("sentinel.csv", "y", r"row 5, column 'a': '-999.0' is far outside.*--missing=-999.*--not-missing"),
        ("open_quote.csv", "y", "row 11: a quote opens"),
        ("no_header.csv", "high", "row 1: no header"),
        ("class_na.csv", "y", "'NA' may be a class or a missing value.*--not-missing"),
    ],
)
def test_a_file_that_reads_in_two_ways_is_a_question(name, target, message):
    with pytest.raises(UserError, match=message):
        mfnode.fit(CASES / name, target)


def test_a_code_for_missing_is_read_as_told():
    table = pd.read_csv(CASES / "sentinel.csv").query("a > -999")
    model = fit("sentinel.csv", missing=[-999])
    assert np.sqrt(np.mean((predicted(model, table) - table["y"]) ** 2)) < 0.3
    assert layout(fit("sentinel.csv", not_missing=[-999]))["feature_scaling"]["low"] == [-999]
    with pytest.raises(UserError, match="--missing=-999"):
        fills("sentinel_series.csv", "t")
    assert fills("sentinel_series.csv", "t", missing=["-999"])[0] == pytest.approx(17, abs=0.3)


def test_na_is_a_class_or_a_gap_as_told():
    assert layout(fit("class_na.csv", not_missing=["NA"]))["targets"] == {"y": ["AS", "EU", "NA"]}
    assert layout(fit("class_na.csv", missing=["NA"]))["targets"] == {"y": ["AS", "EU"]}


def test_money_is_a_number():
    assert predicted(fit("money_target.csv"), pd.DataFrame({"a": [5]})) == pytest.approx(15_000, rel=0.02)


@pytest.mark.parametrize(
    ("name", "new", "expected"),
    [
        ("percent_input.csv", "percent_new.csv", [25, 5]),
        ("near_constant.csv", "near_constant_new.csv", [15]),
        ("date_input.csv", "date_new.csv", [63]),
    ],
)
def test_new_rows_are_predicted(name, new, expected):
    assert predicted(fit(name), new) == pytest.approx(expected, abs=0.7)


def test_a_percentage_is_not_taken_for_a_plain_number(plain):
    with pytest.raises(UserError, match="is in %, and in training it was plain numbers"):
        predicted(plain, "percent_new.csv")


def test_rows_far_outside_are_marked_and_counted(plain, caplog, monkeypatch):
    monkeypatch.setattr("mfnode.tabular.models.predict.log.propagate", True)
    assert mfnode.predict(plain, CASES / "far.csv")["out_of_range"].tolist() == [False, True, True]
    assert "2 of 3 rows are far outside" in caplog.text
    assert np.isfinite(predicted(plain, pd.DataFrame({"a": [1e40, -1e99]}))).all()


@pytest.mark.parametrize(
    ("name", "levels"), [("case.csv", {"gene": ["AA", "Aa", "aa"]}), ("plus_minus.csv", {"rh": ["+", "-"]})]
)
def test_codes_stay_apart(name, levels):
    model = fit(name)
    assert layout(model)["features"] == {"a": None, **levels}
    assert error(model, name) < 0.2


def test_one_column_does_not_stand_for_two():
    with pytest.raises(UserError, match="no column 'T'"):
        predicted(fit("t_and_T.csv"), "only_t.csv")


def test_a_row_of_empty_cells_is_predicted(plain):
    assert predicted(plain, "blank_row.csv")[[0, 2]] == pytest.approx([7, 11], abs=0.2)


def test_a_target_of_0_and_1_is_a_class_unless_told():
    assert set(predicted(fit("zero_one.csv"), "zero_one.csv")) == {0, 1}
    assert layout(fit("zero_one.csv", classify=False))["targets"] == {"y": None}


def test_y_is_matched_by_its_index(plain):
    table = pd.read_csv(CASES / "plain.csv")
    model = mfnode.fit(table[["a"]].astype("Sparse[float]"), table["y"].sort_values(), settings=START)
    np.testing.assert_allclose(predicted(model, table), predicted(plain, table))
    with pytest.raises(UserError, match="different indexes"):
        mfnode.fit(table[["a"]][1:], table["y"][1:].reset_index(drop=True))


def test_names_are_left_out_and_wide_tables_fit():
    model = fit("many_texts.csv")
    assert "names or ids: name, ticket" in model.attrs["notes"]
    assert max(error(model, "many_texts.csv"), error(fit("wide.csv"), "wide.csv")) < 0.05


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("date_and_time.csv", "date"),
        ("excel_dates.csv", "t"),
        ("time_index.parquet", "t"),
        ("counter_time.nc", "t"),
    ],
)
def test_times_are_found_in_any_form(name, time):
    assert fills(name, time) == pytest.approx([0.78], abs=0.01)


def test_times_may_be_a_frames_index():
    frame = pd.read_parquet(CASES / "time_index.parquet").rename_axis(None)
    assert fills(frame, "when") == pytest.approx([0.78], abs=0.01)


def test_months_stay_apart():
    assert fills("monthly.csv", "month") == pytest.approx([370, 930], abs=0.05)


def test_uneven_times_stay_apart():
    assert fills("uneven.csv", "t", "id") == pytest.approx([4.67], abs=0.1)


def test_a_gap_longer_than_a_window_joins_its_ends():
    values, gap = pd.read_csv(CASES / "long_gap_skewed.csv")["v"], fills("long_gap_skewed.csv", "t")
    steps = np.abs(np.diff([values[426], *gap, values[457]]))
    assert gap.min() > 0 and steps.max() < values.diff().abs().median()

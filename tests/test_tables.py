"""Tables as people save them give the clean file's result, or a message that names the cell."""

import numpy as np
import pandas as pd
import pytest

from mfnode.errors import UserError
from mfnode.measures import linear
from mfnode.problems.interpolation import gaps, kriging
from mfnode.spec import Spec
from mfnode.tabular.reading import numbers
from mfnode.tabular.reading.files import read_table, write_table
from mfnode.tabular.reading.sources import keys_for, table_of

CLEAN = "width,kind,mass\n1.5,café,10\n2.25,bar,1200.5\n,café,30\n-4.5,bar,\n0.5,,50\n"
X = [[1.5, 0, 1], [2.25, 1, 0], [np.nan, 0, 1], [0.5, np.nan, np.nan]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1200", "1\u00a0200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case and padding": CLEAN.replace("width,kind,mass", " Width , KIND,Mass "),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey of 2020,,\n\n" + CLEAN,
    "spellings of missing": CLEAN.replace("\n,", "\nN/A,").replace(",\n", ",null\n").replace(",,", ",?,"),
    "spellings of a category": CLEAN.replace("café", " Cafe\u0301.", 1),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "comments": "# Source: a survey, 2020, unpublished\n" + '# a 5" gauge\n' * 70 + CLEAN + "# end\n",
    "NumPy's header": "# " + CLEAN,
    "R's row names": "".join(
        f'"{at}",{row}\n' if at else f"{row}\n" for at, row in enumerate(CLEAN.splitlines())
    ),
    "aligned with spaces": '  width  kind  mass\n1.5 café 10\n2.25 "bar" 1200.5\nNA café 30\n-4.5 bar NA\n0.5 NA 50\n',
    "money": EUROPEAN.replace(";10", ";10 €").replace("1200,5", "1.200,5 €"),
    "a repeated header": CLEAN.replace("-4.5", "width,kind,mass\n-4.5"),
    "minus sign": CLEAN.replace("-", "−"),
    "index column": "".join(f"{at or ''},{row}\n" for at, row in enumerate(CLEAN.splitlines())),
}


def read(folder, text, kind="regression", **data):
    (path := folder / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return table_of(
        Spec.parse({"problem": {"kind": kind}, "data": {"file": str(path), "target": "mass", **data}})
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(tmp_path, variant):
    rows = read(tmp_path, VARIANTS[variant])
    np.testing.assert_array_equal(rows.x, X)
    np.testing.assert_array_equal(rows.y[:, 0], [10, 1200.5, 30, 50])
    assert rows.notes[0] == "1 of 5 rows are left out: their target is missing."


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "tsv.xz", "xlsx", "parquet", "nc"])
def test_each_format_reads_back(tmp_path, suffix):
    frame = pd.DataFrame({"width": [0.1, np.nan, 1 / 3], "kind": ["b", "a", "b"], "mass": [1, 2, 3]})
    write_table(frame, path := tmp_path / f"table.{suffix}")
    rows = table_of(Spec.parse({"data": {"file": str(path), "target": "mass"}}))
    np.testing.assert_array_equal(rows.x, [[0.1, 0, 1], [np.nan, 1, 0], [1 / 3, 0, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.25", "wide"), "row 3, column 'width': 'wide' is not a number"),
        (CLEAN.replace("2.25", "2e400"), "row 3, column 'width': '2e400' is infinite"),
        ("width;mass\n1.234;1\n5.678;2\n", "row 2, column 'width': '1.234' may have decimals or thousands"),
        (CLEAN.replace("2.25", "2,25"), "row 3: 4 cells"),
        (CLEAN + "1,Total,1290.5\n", "row 7, column 'kind': 'Total' looks like a summary"),
        (CLEAN.replace("mass", "mas"), "no column 'mass'. Did you mean 'mas'"),
        (CLEAN.replace("kind", "width"), "2 columns named 'width'"),
        ("1,2\n3,4\n", "row 1: no header"),
        ("width,mass\n", "no rows"),
        ("", "is empty"),
        (bytes(range(16)) * 16, "is not text"),
        (CLEAN.replace("bar,1200.5", "bar"), "row 3: 2 cells"),
        (CLEAN.replace("café", '"café'), "row 2: a quote opens"),
        ("width,mass\n$1,1\n€2,2\n$3,3\n", "row 3, column 'width': '€2' is not in \\$"),
        ("width,mass\n10%,1\n0.2,2\n30%,3\n", "'0.2' is not in %"),
        ("day,mass\n01/02/2024,1\n03/02/2024,2\n", "day first or month first.*--date-format"),
        ("2024-01-30,5.5\n2024-01-31,6.5\n", "no header"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(("mark", "value"), [(".", 1.234), (",", 1234)])
def test_the_decimal_option_settles_an_open_mark(tmp_path, mark, value):
    assert read(tmp_path, "width;mass\n1.234;1\n5.678;2\n", decimal=mark).x[0, 0] == value


def test_a_column_of_names_is_left_out_and_reported(tmp_path):
    rows = read(tmp_path, "id,width,mass\n" + "".join(f"bird {i},{i},{i}\n" for i in range(12)))
    assert list(rows.layout["features"]) == ["width"]
    assert rows.notes == ["Not used, being empty, names or ids: id."]


@pytest.mark.parametrize("encoding", ["plain", "tuned"])
def test_held_out_rows_do_not_shape_the_encoding(tmp_path, encoding):
    def encoded(values):
        text = pd.DataFrame(values, columns=["width", "mass"]).to_csv(index=False)
        return (rows := read(tmp_path, text, linear_start=True, encoding=encoding)).encoded(0)[0], rows.split(
            0
        )[1]

    values = np.random.default_rng(0).normal(size=(30, 2))
    before, held = encoded(values)
    values[held] += 100
    assert encoded(values)[0] == before


def test_folds_partition_the_rows(tmp_path):
    rows = read(tmp_path, "width,mass\n" + "".join(f"{i},{i}\n" for i in range(20)), folds=4)
    splits = [rows.split(fold) for fold in range(4)]
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(20))
    assert all(sorted([*train, *held]) == list(range(20)) for train, held in splits)


def series(folder, times, **data):
    text = "day,mass\n" + "".join(
        f"{time},{value}\n" for time, value in zip(times, (1, 2, 3, 4), strict=True)
    )
    return read(folder, text, "interpolation", time="day", **data)


@pytest.mark.parametrize(
    "form",
    [
        *("%j", "%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y"),
        *("%A, %B %d, %Y", "%Y-%m-%dT%H:%M:%S+01:00", "%m/%d/%Y %I:%M %p", "%d:00:00", "%d days 00:00:00"),
    ],
)
def test_times_are_numbers_or_dates(tmp_path, form):
    days = pd.to_datetime(["2024-01-02", "2024-01-09", "2024-01-23", "2024-01-30"])
    ((times, values),) = series(tmp_path, days.strftime(f'"{form}"')).paths.each
    np.testing.assert_allclose(np.diff(times), [1, 2, 1])
    np.testing.assert_array_equal(values[:, 0], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("times", "months"),
    [
        (["2000Q3", "2000Q4", "2001Q2", "2001Q3"], 3),
        (["2024-01-31", "2024-02-29", "2024-04-30", "2024-05-31"], 1),
        (["Nov-99", "Dec-99", "Feb-00", "Mar-00"], 1),
        (["202311", "202312", "202402", "202403"], 1),
    ],
)
def test_months_and_quarters_are_evenly_spaced(tmp_path, times, months):
    paths = series(tmp_path, times).paths
    assert paths.clock == {"unit": "month", "step": months}
    np.testing.assert_allclose(np.diff(paths.each[0][0]), [1, 2, 1])


def test_times_that_read_two_ways_are_a_question(tmp_path):
    dates = ["01/02/2024", "02/02/2024", "03/02/2024", "04/02/2024"]
    with pytest.raises(UserError, match=r"row 2, column 'day'.*day first or month first"):
        series(tmp_path, dates)
    assert series(tmp_path, dates, date_format="%d/%m/%Y").paths.clock == {"unit": "day", "step": 1}
    with pytest.raises(UserError, match="next day"):
        read(
            tmp_path,
            "day,mass\n" + "".join(f"{h % 24}:00,{h}\n" for h in range(14, 30)),
            "interpolation",
            time="day",
        )


@pytest.mark.parametrize("names", ["a A a A", "Oslo oslo Oslo oslo", "Oslo Rome oslo rome"])
def test_series_ids_merge_only_where_they_are_one_word_at_different_times(tmp_path, names):
    rows = "".join(f"{name},{at // 2},{at}\n" for at, name in enumerate(names.split()))
    found = read(tmp_path, "id,day,mass\n" + rows, "interpolation", time="day", series="id").paths.each
    assert [values[:, 0].tolist() for _, values in found] in ([[0, 2], [1, 3]], [[1, 3], [0, 2]])


def test_the_held_out_times_of_a_series_do_not_shape_its_training(tmp_path):
    def encoded(values):
        text = pd.DataFrame({"day": range(100), "mass": values}).to_csv(index=False)
        return read(tmp_path, text, "interpolation", time="day", linear_start=True).encoded(0)

    values = np.random.default_rng(0).normal(size=100).cumsum()
    (before, ours), (after, theirs) = encoded(values), encoded(values * np.repeat([1, 5], [80, 20]))
    assert before == after and np.array_equal(ours[1], theirs[1]) and not np.array_equal(ours[3], theirs[3])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("is_even", [False, True])
def test_kriging_is_the_gaussian_conditional_mean(causal, is_even):
    rng, covariance = np.random.default_rng(0), kriging.Covariance(period=7.0)
    times = rng.permutation(np.arange(60.0))[:40] if is_even else rng.uniform(0, 60, 40)
    rows = kriging.Observed(np.sort(times), rng.normal(size=40), rng.normal(size=40))
    gap = np.arange(40) % 4 == 2
    shared, expected = covariance["shared"] * np.outer(rows.profile, rows.profile), []
    joint = covariance.at(abs(rows.times[:, None] - rows.times)) + shared + kriging._LEVEL
    for at in np.flatnonzero(gap):
        given = ~gap & (np.arange(40) < (at if causal else 40))
        weights = np.linalg.solve(joint[given][:, given], joint[given, at])
        expected.append(rows.values[0] + weights @ (rows.values[given] - rows.values[0]))
    np.testing.assert_allclose(
        kriging.filled(covariance, rows.at(~gap), rows.at(gap), causal), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("$1,200 | ($50.25) | -$3 | 4", [1200, -50.25, -3, 4]),
        ("5 kg | 6.5kg | NA | 7 kg", [5, 6.5, np.nan, 7]),
        ("1,23,456 | 1e3 | .5 | 5", [123456, 1000, 0.5, 5]),
    ],
)
def test_units_and_accountants_signs_are_read(tmp_path, cells, values):
    text = "width\tmass\n" + "".join(f"{cell}\t1\n" for cell in cells.split(" | "))
    np.testing.assert_array_equal(read(tmp_path, text).x[:, 0], values)


@pytest.mark.parametrize(
    ("extra", "code"),
    [([-999], -999), ([9999, 9999, -99.99], -99.99), ([-1e20] * 2, -1e20), ([99, 99], None), ([2000], None)],
)
def test_a_code_for_missing_is_told_from_an_outlier(extra, code):
    assert numbers.suspect_code(np.r_[np.arange(80.0), extra]) == code


def test_ids_are_left_out_and_rare_categories_pooled(tmp_path):
    table = pd.DataFrame({"PassengerId": range(60), "class": ["1st", "3rd", "3rd"] * 20, "mass": range(60)})
    table["ticket"] = [str(1000 + at) if at % 4 else f"A/5 {at}" for at in range(60)]
    table["port"] = ["Cork"] * 20 + ["Oslo"] * 20 + [f"port {at}" for at in range(19)] + [""]
    rows = read(tmp_path, table.to_csv(index=False))
    assert rows.layout["features"] == {"class": ["1st", "3rd"], "port": ["Cork", "Oslo"]}
    np.testing.assert_array_equal(rows.x[[0, 20, 40, 59], 2:], [[1, 0], [0, 1], [0, 0], [np.nan] * 2])
    assert "pooled in: port." in rows.notes[2] and "ids: PassengerId, ticket." in rows.notes[3]


@pytest.mark.parametrize(
    "name", ["cp1252.csv", "utf16.txt", "plain.csv.gz", "spaces.dat", "comments.csv", "r_table.tsv"]
)
def test_other_forms_of_a_file_give_its_numbers(root, name):
    rows = table_of(Spec.parse({"data": {"file": str(root / "tests/cases/tables" / name), "target": "y"}}))
    np.testing.assert_array_equal(np.c_[rows.x, rows.y], pd.read_csv(root / "tests/cases/tables/plain.csv"))


def test_a_workbook_of_several_sheets_is_a_question(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"note": ["see next"]}).to_excel(book, sheet_name="About")
        days = pd.to_datetime(["1970-01-03", "1970-01-05"])
        pd.DataFrame({"day": days, "mass": [1.5, 2]}).to_excel(
            book, sheet_name="Data", index=False, startrow=2
        )
    with pytest.raises(UserError, match=r"sheets About, Data.*--sheet"):
        keys_for(path, ["mass"])
    rows = table_of(Spec.parse(keys_for(path, ["Mass"], sheet="Data")))
    np.testing.assert_array_equal(np.c_[rows.x, rows.y], [[2, 1.5], [4, 2]])


def test_a_subset_of_rows_does_not_depend_on_the_seed(root):
    data = {"file": str(root / "data/penguins.csv"), "target": "body_mass_g", "rows": 50}
    one, other = (
        table_of(Spec.parse({"seed": seed, "data": data}), read_table(data["file"])).y for seed in (0, 1)
    )
    assert len(one) == 50 and np.array_equal(one, other)


def test_the_baselines_for_gaps_agree_with_pandas():
    rng = np.random.default_rng(0)
    seen = gaps.hide(rng.normal(size=(5, 20, 1)), 0.6, rng)
    frame = pd.DataFrame(seen[..., 0].T)
    np.testing.assert_allclose(gaps.last_value(seen)[..., 0].T, frame.ffill())
    np.testing.assert_allclose(gaps.linear(seen)[..., 0].T, frame.interpolate())


def test_causal_inputs_hold_nothing_from_the_future():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(5, 20, 1))
    seen = gaps.hide(truth, 0.6, rng)
    other = np.where(np.arange(20)[:, None] < 10, seen, 7.0)
    ours, theirs = (gaps.encode(truth, each, [[1]], True)[1][:, :10, :2] for each in (seen, other))
    np.testing.assert_array_equal(ours, theirs)


def test_ridge_has_the_least_leave_one_out_error():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 6))
    y = x[:, :1] + 2 * rng.normal(size=(25, 1))

    def solved(penalty, kept):
        design = np.c_[x, np.ones(25)][kept]
        return np.linalg.solve(design.T @ design + np.diag([penalty] * 6 + [0]), design.T @ y[kept])

    def left_out(penalty):
        return sum((linear.predict(solved(penalty, np.arange(25) != i), x[i]) - y[i]) ** 2 for i in range(25))

    best = min(np.logspace(-4, 5, 37), key=left_out)
    np.testing.assert_allclose(linear.ridge(x, y), solved(best, slice(None)), atol=1e-10)
    best = min(np.logspace(-4, 5, 19), key=left_out)
    left = [linear.predict(solved(best, np.arange(25) != i), x[i])[0] for i in range(25)]
    np.testing.assert_allclose(linear.ridge_left_out(x, y[:, 0], np.ones(25))[1], left, atol=1e-10)


@pytest.mark.parametrize("formula", ["=1+1", "-1+A1", " @SUM(A1)", "+A1", "-1\n+A1"])
def test_one_formula_among_plain_cells_is_written_inert(tmp_path, formula):
    plain = ["word", "-1.5e3", "12"]
    write_table(pd.DataFrame({"cell": [*plain, formula]}, dtype="str"), path := tmp_path / "table.csv")
    assert pd.read_csv(path)["cell"].tolist() == [*plain, f"'{formula}"]


def test_a_series_is_smoothed_again_for_other_training_rows(tmp_path):
    walk = np.random.default_rng(0).normal(size=40).cumsum()
    pd.DataFrame({"t": range(40), "y": walk}).to_csv(path := tmp_path / "series.csv", index=False)
    data = {"file": str(path), "time": "t", "target": "y", "linear_start": True}
    for held in (5, 20):
        series = table_of(
            Spec.parse({"problem": {"kind": "interpolation"}, "data": data | {"holdout": held}})
        )
        assert series.smoothers[0].scale == pytest.approx(walk[:-held].std())

"""Numbers as people write them: with either decimal mark, thousands, a unit, or a code for what is missing."""

import re

import numpy as np
import pandas as pd

_SYMBOL = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽%‰]|USD|EUR|GBP|CHF)"
_DIGITS = r"[.,]?\d(?:[\d.,']| \d{3})*(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?)"
_PARTS = (
    rf"^(?P<sign>[-+(]?) ?(?P<before>{_SYMBOL}?) ?(?P<inner>[-+(]?)(?P<digits>{_DIGITS})"
    rf" ?(?P<after>{_SYMBOL}|[A-Za-zµ°][A-Za-z/²³°.]*|)(?P<close>[-)]?)$"
)
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
_CODE = r"-?(?:9{3,}|8{3,}|7{3,}|99)(?:\.9+)?|-9(?:\.9+)?"


def parts(cells: pd.Series) -> pd.DataFrame:
    """The `digits`, `unit` and `sign` of each cell. They are NaN where it is no number."""
    found = cells.str.replace("[−–]", "-", regex=True).str.replace("’", "'").str.extract(_PARTS)
    marks = found["sign"].fillna("") + found["inner"].fillna("") + found["close"].fillna("")
    sign = marks.map({"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0})
    unit = found["before"].fillna("") + found["after"].fillna("")
    return pd.DataFrame({"digits": found["digits"].str.lower(), "unit": unit, "sign": sign}).where(
        sign.notna() & found["digits"].notna()
    )


def is_symbol(unit: str) -> bool:
    """Return whether `unit` is empty or a symbol such as `$`, and not letters that could be part of a code."""
    return re.fullmatch(f"{_SYMBOL}?", unit) is not None


def are_numbers(found: pd.DataFrame) -> pd.Series:
    """Return which cells of `found`, from `parts`, are numbers.

    A suffix of letters is a unit if most cells have the same one, as in `5 kg`, or if a few such suffixes follow
    many different values. It is not one in `1st` or in the seats `12A` to `12F`.
    """
    has_symbol = found["unit"].astype("str").str.fullmatch(f"{_SYMBOL}?")
    lettered = found[found["digits"].notna() & ~has_symbol & ~found["unit"].isin(_ORDINAL_SUFFIXES)]
    counts = lettered["unit"].value_counts()
    if counts.empty:
        return has_symbol
    has_one_unit = counts.iloc[0] >= 0.8 * (found["digits"].astype("str") != "0").sum()
    has_few_units = lettered["digits"].nunique() > 12 and counts.head(3).sum() >= 0.9 * len(lettered)
    return has_symbol | found.index.isin(lettered.index) if has_one_unit or has_few_units else has_symbol


def form(mark: str) -> str:
    """Digits with that decimal mark, and any groups of thousands or lakhs."""
    point, group = (r"\.", "[,' ]") if mark == "." else (",", "[.' ]")
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf(?:inity)?"


def values(found: pd.DataFrame, mark: str) -> pd.Series:
    digits = found["digits"].str.replace("[,' ]" if mark == "." else "[.' ]", "", regex=True)
    return found["sign"] * digits.str.replace(",", ".").astype("float64[pyarrow]").astype(float)


def suspect_code(column: np.ndarray) -> float | None:
    """A least or greatest value that stands so far from the others that it may mean `missing`.

    One such as -999 need only be further from them than they are wide, or be their one negative value. Any
    other must repeat, and be ten times as far.
    """
    levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    ends = {at: levels[at] for at in (0, 1, -2, -1) if len(levels) > 4}
    codes = [value for value in ends.values() if re.fullmatch(_CODE, f"{value:.12g}")]
    for at in (0, -1) if ends else ():
        value = levels[at]
        others = levels[~np.isin(levels, [value, *codes])]
        if len(others) < 4:
            continue
        distance, width = max(others[0] - value, value - others[-1]), others[-1] - others[0]
        if value in codes and (distance > width * (1 if counts[at] > 1 else 3) or value < 0 <= others[0]):
            return float(value)
        if counts[at] > 1 and len(others) >= 8 and distance > 10 * width:
            return float(value)
    return None

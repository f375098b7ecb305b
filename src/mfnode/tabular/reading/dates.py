"""Dates, times of day and durations, as days. Dates count from 1970."""

import numpy as np
import pandas as pd

from mfnode.tabular.reading.iso8601 import parse_iso8601

CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
DOTTED_CLOCK = r"([01]?\d|2[0-4])\.([0-5]\d)\.([0-5]\d)"
_DURATION = r"-?\d+ days?,? \+?\d+:\d\d:\d\d(?:\.\d+)?"
_DAY_AND_CLOCK = rf"^(?P<day>.*?)(?:[ T,]+(?P<clock>{CLOCK}) ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d)?)?$"
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
# With single spaces between the fields. A day and a month in words can be read in one way only.
_FORMS = [
    *("%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%Y %b"),
    *(f"{order} {year}" for order in ("%d %m", "%m %d", "%d %b", "%b %d", "%b") for year in ("%Y", "%y")),
]


def in_days(times: pd.Series) -> pd.Series:
    if times.dtype.kind == "m":
        return times / pd.Timedelta(days=1)
    return (pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")) / pd.Timedelta(days=1)


def _clock(cells: pd.Series) -> pd.Series:
    fields = (
        cells.str.lower().str.replace(",", ".").str.extract(r"^(\d+):([0-5]\d)(?::([\d.]+))? ?([ap]?)m?$")
    )
    hours, minutes, seconds = (fields[at].astype(float) for at in range(3))
    half = fields[3].fillna("")
    hours = hours.where(half == "", hours % 12 + 12 * (half == "p"))
    return (3600 * hours + 60 * minutes + seconds.fillna(0)) / 86400


def _fields(days: pd.Series) -> pd.Series:
    """`Monday, January 30th, 2024` as `Jan 30 2024`, and a quarter as its first month."""
    days = days.str.replace(_WEEKDAY, "", regex=True).str.replace(r"(\d)(?:st|nd|rd|th)\b", r"\1", regex=True)
    days = days.str.replace(r"(?i)^(Q[1-4])\W?(\d{4})$", r"\2\1", regex=True)
    for quarter in range(4):
        days = days.str.replace(rf"(?i)^(\d{{4}})\W?Q{quarter + 1}$", rf"\1 {3 * quarter + 1}", regex=True)
    days = days.str.replace(r"^(\d{4})M(\d\d?)$", r"\1 \2", regex=True)
    days = days.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    return days.str.replace(r"[-/., ]+", " ", regex=True).str.strip()


def readings(cells: pd.Series, form: str | None = None) -> list[pd.Series]:
    """The cells in days, in each form that reads the most of them. A cell that a form cannot read is NaN."""
    if form:
        return [in_days(pd.to_datetime(cells, format=form, utc=True, errors="coerce"))]
    if are_dotted_clocks(cells):
        cells = replace_clock_dots(cells)
    if cells.str.match(f"T?{CLOCK}(?:Z|[-+][\\d:]+)?$").mean() > 0.5:
        kind, candidates = "time", [_clock(cells)]
    elif cells.str.fullmatch(_DURATION).mean() > 0.5:
        kind, candidates = "duration", [in_days(pd.to_timedelta(cells.str.replace(",", ""), errors="coerce"))]
    else:
        kind, candidates = "date", _parse_calendar_dates(cells)
    is_unread = candidates[0].isna()
    if not is_unread.any():
        return candidates
    standard = parse_iso8601(cells[is_unread])
    if is_unread.all():
        kind = str(standard.count().idxmax())
    return [candidate.fillna(standard[kind]) for candidate in candidates]


def are_dotted_clocks(cells: pd.Series) -> bool:
    """Return whether `cells` are times of day such as `18.00.00`: most have that form, and fewer are valid dates."""
    share = cells.str.fullmatch(DOTTED_CLOCK).mean()
    return bool(share > 0.5 and _parse_calendar_dates(cells)[0].notna().mean() < share)


def replace_clock_dots(cells: pd.Series) -> pd.Series:
    """Return `cells` with `18.00.00` written as `18:00:00`."""
    return cells.str.replace(f"^{DOTTED_CLOCK}$", r"\1:\2:\3", regex=True)


def _parse_calendar_dates(cells: pd.Series) -> list[pd.Series]:
    """Return `cells` in days, for each order of day, month and year that parses the most of them."""
    cells = cells.str.replace(rf"(\d[ T,]+){DOTTED_CLOCK}$", r"\1\2:\3:\4", regex=True)
    found = cells.str.extract(_DAY_AND_CLOCK)
    zone = found["zone"].str.extract(r"([-+])(\d\d):?(\d\d)")
    ahead = (zone[1].astype(float) * 60 + zone[2].astype(float)) / 1440 * np.where(zone[0] == "-", -1, 1)
    clock = _clock(found["clock"].fillna("0:00")) - ahead.fillna(0)
    days, forms = _fields(found["day"]), [*_FORMS]
    if found["day"].str.fullmatch(r"\d\d-\d\d-\d\d").all():
        forms.append("%y %m %d")
    if days.str.fullmatch(r"\d{8}").all() or days.str.fullmatch(r"\d{6}").all():
        forms = ["%Y%m%d" if len(days.iloc[0]) == 8 else "%Y%m"]
    sample = pd.Series(days.unique()).iloc[:: 1 + days.nunique() // 500]
    counts = {each: pd.to_datetime(sample, format=each, errors="coerce").count() for each in forms}
    best = [each for each, count in counts.items() if count == max(counts.values())]
    parsed = [in_days(pd.to_datetime(days, format=each, errors="coerce")) + clock for each in best[:3]]
    return [each for each in parsed if each.count() == max(other.count() for other in parsed)]


def in_months(days: np.ndarray) -> np.ndarray | None:
    """Calendar months since 1970, if every date is the same day of its month, or every one is the last."""
    dates = pd.to_datetime(np.round(days * 86400), unit="s")
    if (dates.day.nunique() > 1 and not dates.is_month_end.all()) or len(
        np.unique(np.round(days % 1, 6))
    ) > 2:
        return None
    return (12.0 * (dates.year - 1970) + dates.month - 1).to_numpy()

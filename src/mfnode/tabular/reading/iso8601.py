"""The dates, times and durations of ISO 8601, in its basic and extended formats, as days."""

import pandas as pd

_NUMBER = r"\d+(?:[.,]\d+)?"
_DATE = r"\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d(?:-?[1-7])?|[12]\d{3}-?\d{3}"
_TIME = (
    r"(?P<hour>[01]\d|2[0-4])(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d|60))?)?(?P<fraction>[.,]\d+)?"
)
_OFFSET = r" ?(?:Z|(?P<sign>[-+−])(?P<offset_hour>[01]\d|2[0-3])(?::?(?P<offset_minute>[0-5]\d))?)?"
# A time without a date needs its T or a colon, or else it is a number.
_DATE_TIME = rf"^(?P<date>{_DATE})?(?:(?:T|(?<=\d) |^(?=\d\d:)){_TIME})?{_OFFSET}$"
_DAYS_PER_UNIT = {"W": 7, "D": 1, "H": 1 / 24, "M": 1 / 1440, "S": 1 / 86400}
_DURATION = (
    rf"^(?P<sign>-)?P(?:0+Y)?(?:0+M)?(?:(?P<W>{_NUMBER})W)?(?:(?P<D>{_NUMBER})D)?"
    rf"(?:T(?:(?P<H>{_NUMBER})H)?(?:(?P<M>{_NUMBER})M)?(?:(?P<S>{_NUMBER})S)?)?$"
)
_DATE_FORMATS = {r"\d{8}": "%Y%m%d", r"\d{7}": "%Y%j", r"\d{4}W\d{3}": "%GW%V%u"}


def parse_iso8601(cells: pd.Series) -> pd.DataFrame:
    """Return each of `cells` in days, under one of the columns `date`, `time` and `duration`, and NaN elsewhere.

    A date counts from 1970 in UTC. A week without a day is its Monday. Durations in years or months have no fixed
    length, and are NaN.
    """
    upper = cells.str.upper()
    fields = upper.str.extract(_DATE_TIME)
    time = _parse_time(fields)
    return pd.DataFrame(
        {
            "date": _parse_date(fields["date"]) + time,
            "time": time.where(fields["date"].isna() & fields["hour"].notna()),
            "duration": _parse_duration(upper),
        }
    )


def _parse_date(dates: pd.Series) -> pd.Series:
    basic = dates.str.replace("-", "").str.replace(r"(W\d\d)$", r"\g<1>1", regex=True)
    days = pd.Series(float("nan"), dates.index)
    for pattern, date_format in _DATE_FORMATS.items():
        texts = basic[basic.str.fullmatch(pattern)]
        parsed = pd.to_datetime(texts, format=date_format, errors="coerce")
        exists = (
            parsed.dt.strftime(date_format) == texts
        )  # day 366 and week 53 may roll over into the next year
        days = days.fillna(((parsed - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1))[exists])
    return days


def _parse_time(fields: pd.DataFrame) -> pd.Series:
    names = ("hour", "minute", "second", "fraction", "offset_hour", "offset_minute")
    hour, minute, second, fraction, offset_hour, offset_minute = (
        fields[name].str.replace(",", ".").astype(float).fillna(0) for name in names
    )
    # A fraction belongs to the last component that is written.
    seconds_per_unit = 60 ** (fields["minute"].isna().astype(int) + fields["second"].isna())
    offset = (3600 * offset_hour + 60 * offset_minute).where(fields["sign"] == "+", lambda seconds: -seconds)
    return (3600 * hour + 60 * minute + second + fraction * seconds_per_unit - offset) / 86400


def _parse_duration(cells: pd.Series) -> pd.Series:
    fields = cells.str.replace(",", ".").str.extract(_DURATION)
    days = (fields[list(_DAYS_PER_UNIT)].astype(float) * pd.Series(_DAYS_PER_UNIT)).sum(axis=1, min_count=1)
    return days.where(fields["sign"].isna(), -days)

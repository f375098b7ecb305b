"""The `data` keys."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from mfnode.spec.problem import ProblemKeys
from mfnode.spec.section import Section, wrong

Count = Annotated[int, Field(ge=1, le=10**8)]
Share = Annotated[float, Field(ge=0, lt=1)]


def _as_texts(given: Any) -> tuple[str, ...]:
    codes = given if isinstance(given, list | tuple) else [given]
    return tuple(f"{code:.12g}" if isinstance(code, float) else str(code) for code in codes)


Codes = Annotated[
    tuple[str, ...], BeforeValidator(_as_texts, json_schema_input_type=list[str | float] | str | float)
]


class DataKeys(Section):
    """Samples of a built-in law, or rows of a table."""

    samples: Count | Literal["population"] | None = None
    """N1, or `population`: a quadrature of the law, or every row not held out. Default: 256, or all rows."""
    holdout: Count | Share | Literal["population"] | None = None
    """Held-out samples: a count, `population`, or a share of a table's rows. Default: 4,096, or 0.2 of a table."""
    file: str | None = None
    """A table: delimited text, which may be compressed, a workbook, Parquet or netCDF."""
    sheet: str | None = None
    """The worksheet, where a workbook has several."""
    rows: Count | None = None
    """Use only this many of a table's rows: one random choice, the same for every seed and replicate."""
    target: str | tuple[str, ...] | None = None
    """The column or columns to predict or to interpolate."""
    features: tuple[str, ...] | None = None
    """The input columns. Default: all the others."""
    categories: tuple[str, ...] = ()
    """Columns to read as categories although they hold numbers."""
    folds: int | None = Field(None, ge=2)
    """Cross-validation, in place of `holdout`: replicate r holds out fold r."""
    linear_start: bool = False
    """Start from a classical fit to the training rows: a linear one, or for a series a smoother."""
    encoding: Literal["plain", "tuned"] = "plain"
    """`plain` standardises the columns. `tuned`, which `fit` uses, also evens out, weighs and sums them up."""
    time: str | tuple[str, ...] | None = None
    """Interpolation: the column of times, as numbers or dates, or the columns of a date's parts."""
    series: str | None = None
    """Interpolation: the column that names each row's series. Without one, the latest times are held out."""
    spacing: PositiveFloat | None = None
    """Interpolation: round times to multiples of this, in days for dates. Default: times stay as they are."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it open."""
    date_format: str | None = None
    """The form of the dates, such as `%d/%m/%Y`, where the file leaves it open."""
    missing: Codes = ()
    """Codes that stand for a missing value, such as -999, in any column."""
    not_missing: Codes = ()
    """Values that are data although they look like such codes, such as 999 or `NA`."""
    case: Literal["keep", "ignore"] | None = None
    """Whether case tells categories apart. Default: in codes such as `Aa` it does, and in words it does not."""

    def numbers(self, key: Literal["missing", "not_missing"]) -> list[float]:
        """Those of the codes that are numbers."""
        codes = (code.replace(",", ".") for code in getattr(self, key))
        return [float(code) for code in codes if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", code)]

    @property
    def times(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time or ()

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def train_size(self) -> int | Literal["population"]:
        return self.samples or ("population" if self.file else 256)

    @property
    def holdout_size(self) -> float | Literal["population"]:
        return (0.2 if self.file else 4096) if self.holdout is None else self.holdout

    def require_fit(self, problem: ProblemKeys) -> None:
        """Refuse keys that do not suit each other, or the problem."""
        if self.file:
            self._require_table(problem)
            return
        for key in DataKeys.model_fields.keys() - {"samples", "holdout"}:
            if getattr(self, key) != DataKeys.model_fields[key].default:
                raise wrong(f"data.{key}", "describes a table. Give data.file too, or remove it.")
        if isinstance(self.holdout, float) and self.holdout:
            raise wrong("data.holdout", "a share needs a table. Give a count.")
        if not problem.has_population and "population" in (self.samples, self.holdout):
            raise wrong("data", f"{problem.kind} has no `population`. Give counts for samples and holdout.")

    def _require_table(self, problem: ProblemKeys) -> None:
        if not problem.takes_table:
            raise wrong("data.file", f"{problem.kind} has its own data. Remove it, or change problem.kind.")
        if not self.targets:
            raise wrong("data.target", "is required with data.file. Name the column to predict.")
        if (problem.predicts == "paths") != bool(self.time) or (self.series and not self.time):
            raise wrong("data.time", "is required for problem.kind: interpolation, and is only for that.")
        if self.time and (self.folds or self.rows):
            raise wrong(
                "data.folds" if self.folds else "data.rows",
                "is for tables of rows. For series, give data.holdout or data.samples.",
            )
        if problem.predicts == "classes" and len(self.targets) > 1:
            raise wrong("data.target", "must be one column for classification.")
        if self.holdout == "population":
            raise wrong("data.holdout", "a table has no `population`. Give a count or a share, such as 0.2.")

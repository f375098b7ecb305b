"""A table's cells, and how its columns are found by name."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mfnode.errors import UserError
from mfnode.spec.section import suggest


def plain(text: Any) -> str:
    """The form in which names are compared: no case, one form of each letter, and single spaces for `_`."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).replace("_", " ").casefold().split())


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # indexed by the row number that a person would look for
    name: str
    separator: str | None = None  # of a text file
    is_sheet: bool = False  # whether it came as a grid of cells that a person may have laid out
    is_literal: bool = False  # whether every number is data, and never a code for missing or an id
    has_names: bool = True  # False for an array, whose columns are identified by position

    def find(self, wanted: str, rivals: Iterable[str] = ()) -> str:
        """The column of that name. Case and padding count only where they tell it from one of `rivals`."""
        columns = list(self.cells.columns)
        matches = [name for name in columns if name == wanted]
        if not matches and all(rival == wanted or plain(rival) != plain(wanted) for rival in rivals):
            matches = [name for name in columns if plain(name) == plain(wanted)]
        if not matches:
            raise UserError(f"{self.name} has no column {wanted!r}. {suggest(wanted, columns)}")
        if len(matches) > 1:
            raise UserError(f"{self.name} has {len(matches)} columns named {wanted!r}. Rename all but one.")
        return matches[0]

    def column(self, name: str) -> pd.Series:
        return self.cells[self.find(name)]

    def error(self, name: str, bad: pd.Series, cause: str) -> UserError:
        """About the first of a column's cells that is `bad`."""
        row, column = bad.idxmax(), self.column(name)
        return UserError(
            f"{self.name}, row {row}, column {column.name!r}: {str(column[row]).strip()!r} {cause}"
        )

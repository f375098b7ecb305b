"""Which spellings are one category, and which categories have rows enough to be learnt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from mfnode.tabular.reading.table import plain

MOST_CATEGORIES = 100
_FEW = 12  # categories, of which none is pooled
_RARE = 5  # rows that a category needs among more than those


def spelling(text: str) -> str:
    """Without what never tells categories apart: `Male.` is `Male`, and `1.0` is `1`."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").split())
    return re.sub(r"(?<=\d)[.,]0$|(?<=\w)\.$", "", spaced)


def _is_one_word(spellings: Iterable[str]) -> bool:
    """Whether they are a word in its usual cases, as `Male` and `male` are, and codes such as `Aa` are not."""
    return all(
        text in (text.lower(), text.upper(), text.title(), text.capitalize())
        and (len(set(filter(str.isalpha, text.lower()))) >= 3 or text.lower() in ("no", "ok", "on", "off"))
        for text in spellings
    )


def merged(cells: pd.Series, case: str | None = None) -> tuple[pd.Series, list[str]]:
    """Each cell as its category's commonest spelling, and any codes that only their case keeps apart."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for text in cells.value_counts().index:
        groups[plain(spelling(text))][spelling(text)].append(text)
    names: dict[str, str] = {}
    apart = []
    for group in groups.values():
        alike = list(group.values())
        if case == "ignore" or (case is None and _is_one_word(group)):
            alike = [[text for texts in alike for text in texts]]
        if len(alike) > 1 and case is None:
            apart += [texts[0] for texts in alike]
        names |= {text: texts[0] for texts in alike for text in texts}
    return cells.map(names), apart


def ordered(levels: Iterable[str]) -> list[str]:
    return sorted(levels, key=lambda level: (plain(spelling(level)), level))


def common(cells: pd.Series) -> list[str]:
    """The categories that get an indicator each. Names and ids have none."""
    counts = cells.value_counts()
    if len(cells) >= 10 and len(counts) == len(cells):
        return []
    if len(counts) <= _FEW:
        return ordered(counts.index)
    kept = counts[counts >= _RARE].head(MOST_CATEGORIES)
    return ordered(kept.index) if kept.sum() >= len(cells) / 5 else []


def codes(cells: pd.Series, levels: list[str], case: str | None = None) -> pd.Series:
    """Each cell's place in `levels`, or NaN. Case counts where it tells two levels apart."""
    exact = {spelling(level): at for at, level in enumerate(levels)}
    folded = pd.Series(list(exact.values()), [plain(level) for level in exact], dtype=float)
    loose = {} if case == "keep" else folded[~folded.index.duplicated(keep=False)].to_dict()
    found = {text: exact.get(spelling(text), loose.get(plain(spelling(text)))) for text in cells.unique()}
    return cells.map(found).astype(float)

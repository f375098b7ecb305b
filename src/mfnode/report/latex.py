"""claims.tex: the rows of claims.csv as a table that pdfLaTeX sets with no package but `longtable`."""

import itertools
import unicodedata
from collections.abc import Sequence

from mfnode.report.chapters import Chapter
from mfnode.report.records import MEASURED, Record, Row
from mfnode.report.wording import capitalised, number, typeset

_HEAD = r"""% Written by mfnode. Compile it by itself, or \input it in a document that has \usepackage{longtable}.
% mfnode key KEY
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\mfnodeend{}
\else
  \documentclass{article}
  \usepackage{longtable}
  \setlength{\textwidth}{6.5in}\setlength{\oddsidemargin}{0pt}
  \setlength{\textheight}{9in}\setlength{\topmargin}{-0.5in}
  \def\mfnodeend{\end{document}}
  \begin{document}
\fi
\begingroup\footnotesize\setlength{\tabcolsep}{0.005\linewidth}
\def\mfnodeleft{\raggedright\let\\\tabularnewline\hspace{0pt}}
\begin{longtable}{COLUMNS}
\caption{Numerical tests of the claims.}\\
\hline HEADINGS \\ \hline
\endfirsthead
\hline HEADINGS \\ \hline
\endhead"""
_FOOT = r"""\hline
\end{longtable}
\endgroup
\mfnodeend
"""
_COLUMNS = {
    "Statistic": 0.27,
    "Estimate": 0.115,
    "95% interval": 0.17,
    "Expected": 0.11,
    "Hypotheses": 0.125,
    "Verdict": 0.15,
}
_IN_TEXT = {
    **{char: f"\\{char}" for char in "&%#_"},
    **{char: rf"{{\ttfamily\char{ord(char)}}}" for char in '\\^~"$'},
    **{"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "…": r"\ldots{}"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_IN_MATH = {
    **{char: char for char in "<>|"},
    **{
        "{": r"\{",
        "}": r"\}",
        "−": "-",
        "±": r"\pm",
        "×": r"\times",
        "·": r"\cdot",
        "′": "'",
        "°": r"^\circ",
    },
    **{"≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "∝": r"\propto", "→": r"\to", "∞": r"\infty"},
    **{
        "∫": r"\int",
        "∑": r"\sum",
        "√": r"\surd",
        "∇": r"\nabla",
        "∂": r"\partial",
        "∈": r"\in",
        "⋆": r"\star",
    },
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_IN_MATH |= {
    char: f"\\{name}" for char, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)
}


def _letter(char: str) -> str:
    if char in _IN_TEXT:
        return _IN_TEXT[char]
    if char in _IN_MATH:
        return f"${{{_IN_MATH[char]}}}$"
    if char.isascii():
        return char if char.isprintable() else " "
    base, *marks = list(unicodedata.normalize("NFKD", char))
    if base.isascii() and all(mark in _ACCENTS for mark in marks):
        return "".join(f"\\{_ACCENTS[mark]}{{" for mark in marks) + _letter(base) + "}" * len(marks)
    return f"[U+{ord(char):04X}]"  # which TeX's own fonts lack


def _plain(text: str) -> str:
    """Characters such as ₂ and ⁻³ become indices and powers."""
    pieces = []
    for place, run in itertools.groupby(text, lambda char: unicodedata.decomposition(char).partition(" ")[0]):
        chars = "".join(run)
        if place in ("<sub>", "<super>"):
            pieces.append((_lowered if place == "<sub>" else _raised)(unicodedata.normalize("NFKC", chars)))
        else:
            pieces += map(_letter, chars)
    return "".join(pieces)


def _raised(text: str) -> str:
    return rf"\textsuperscript{{{_plain(text)}}}"


def _lowered(text: str) -> str:
    return rf"\textsubscript{{{_plain(text)}}}"


def escaped(text: str) -> str:
    """Any text, set as it reads. Nothing in it is taken as a command."""
    return typeset(unicodedata.normalize("NFC", text), _plain, _raised, _lowered)


def _across(text: str, font: str) -> str:
    return rf"\multicolumn{{{len(_COLUMNS)}}}{{p{{0.99\linewidth}}}}{{\mfnodeleft{font} {escaped(text)}}} \\*"


def _line(row: Row) -> str:
    is_test = row.evidence != MEASURED
    cells = [
        row.name,
        number(row.estimate, 4),
        f"{number(row.low, 4)} to {number(row.high, 4)}" if row.low < row.high else "",
        row.expectation,
        row.hypotheses if is_test and row.theorem else "",
        row.verdict if is_test else "measured",
    ]
    return " & ".join(rf"\mfnodeleft {escaped(cell)}" for cell in cells) + r" \\"


def _heading(record: Record) -> str:
    if record.is_control:
        return f"{capitalised(record.label)}, which is meant to fail. {record.breaks}"
    return capitalised(record.label)


def table(chapters: Sequence[Chapter], key: str) -> str:
    columns = "".join(rf"p{{{width}\linewidth}}" for width in _COLUMNS.values())
    lines = [
        _HEAD.replace("COLUMNS", columns)
        .replace("HEADINGS", " & ".join(map(escaped, _COLUMNS)))
        .replace("KEY", key)
    ]
    for chapter in chapters:
        source = "" if chapter.is_controls else ", ".join(chapter.said("source"))
        lines += [
            r"\noalign{\medskip}",
            _across(f"{source}: {chapter.title}" if source else chapter.title, r"\bfseries"),
        ]
        for record in chapter.records:
            lines += [_across(_heading(record), r"\itshape"), *map(_line, record.rows)]
    return "\n".join([*lines, _FOOT])

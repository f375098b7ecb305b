"""One panel: its scales, ticks, labels and legend, and the room that they take.

Lengths are in points. Text is measured here, so that the workflow needs none of Matplotlib's layout engines.
"""

import textwrap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullLocator
from matplotlib.transforms import offset_copy

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.report import ticks, wording
from mfnode.report.clouds import draw_clouds
from mfnode.report.curves import Key, Plot, can_be_log, draw_curves

_STYLE_LOCK = threading.RLock()  # a style is the whole process's
_LINE = 1.3  # of text, in font sizes
_HEIGHT = 10  # of the axes, in font sizes
_LEAST_SPAN = 4  # of a logarithmic axis, as a factor, so that a level curve looks level


class Room(NamedTuple):
    """The height of a panel's axes, and the margins that its text needs around them."""

    height: float
    left: float
    right: float
    above: float
    below: float


@contextmanager
def styled(style: str | Path | None) -> Iterator[None]:
    """A context with our style, and the user's on top."""
    sheets: list[str | Path] = [Path(__file__).with_name("paper.mplstyle")]
    if isinstance(style, str) and style in ("default", *matplotlib.style.available):
        sheets.append(style)
    elif style is not None:
        if not (path := resolve_path(style)).is_file():
            raise UserError(
                f"there is no style {style}. Give a style sheet's path, or one of Matplotlib's names."
            )
        sheets.append(path)
    with _STYLE_LOCK, matplotlib.style.context(sheets):
        yield


def em() -> float:
    """The size of the style's largest text, in which a panel is measured."""
    rc = matplotlib.rcParams
    sizes = {
        rc["axes.labelsize"],
        rc["axes.titlesize"],
        rc["legend.fontsize"],
        rc["xtick.labelsize"],
        rc["ytick.labelsize"],
    }
    return max(FontProperties(size=size).get_size_in_points() for size in sizes)


def _width(text: str, size: float | None = None) -> float:
    font = FontProperties(size=size or em())
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))
    return max(widths)


def _fitted(text: object, width: float) -> str:
    """A label in lines of at most `width`."""
    words = " ".join(wording.label(text).split())
    for columns in range(max(1, min(len(words), round(3 * width / em()))), 0, -1):
        if _width(lines := textwrap.fill(words, columns)) <= width:
            break
    return lines


def _markup(text: str) -> str:
    """Text for Matplotlib. It may be a user's, so it is never read as TeX."""
    return wording.typeset(
        text, lambda plain: plain.replace("$", r"\$"), "$^{{{}}}$".format, "$_{{{}}}$".format
    )


def _height(text: str) -> float:
    return _LINE * em() * len(text.splitlines())


def axis_names(study: xr.Dataset, plot: Plot) -> tuple[str, str]:
    x = plot["x"] if plot["style"] == "cloud" else study[plot["x"]].attrs.get("long_name", plot["x"])
    return wording.label(x), wording.label(plot["y"])


def draw_panel(axes: Axes, study: xr.Dataset, plot: Plot, width: float) -> Room:
    """Draw a panel that is to be `width` wide with its margins."""
    across, up = axis_names(study, plot)
    height = _HEIGHT * em()
    if plot["style"] == "cloud":
        _scale(axes.xaxis, False, 5)
        _scale(axes.yaxis, False, 4)
        key = draw_clouds(axes, study, plot)
    elif study[plot["x"]].dtype.kind in "fiu":
        key = _against_numbers(axes, study, plot)
    else:
        key, height = _against_names(axes, study, plot, width)
        across, up = up, ""

    up = _fitted(up, height + 1.5 * em())
    numbers = 0 if axes.yaxis_inverted() else max(map(_width, _tick_labels(axes.yaxis)), default=0)
    left = _height(up) + numbers + 1.3 * em()
    right = max(map(_width, _tick_labels(axes.xaxis)[-1:]), default=0) / 2 + 0.3 * em()
    _keep_apart(axes.xaxis, width - left - right)
    centred = min(width - left + right, width + left - right) - em()  # under the axes, and within the panel
    across, title = _fitted(across, centred), _fitted(plot["title"], centred)
    axes.set(xlabel=_markup(across), ylabel=_markup(up), title=_markup(title))
    room = Room(height, left, right, 0.8 * em() + _height(title), 1.9 * em() + _height(across))
    return room._replace(below=room.below + _legend(axes, key, width, room) + 0.5 * em())


def _scale(axis: Axis, is_log: bool, most: int) -> None:
    if is_log:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.set_major_locator(ticks.Round(most, is_log))
    axis.set_major_formatter(ticks.Plain())
    axis.set_minor_locator(NullLocator())


def _tick_labels(axis: Axis) -> list[str]:
    return axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))


def _keep_apart(axis: Axis, length: float) -> None:
    """Have an axis of this length leave out labels that would touch."""

    def crowds(places: Sequence[float], labels: Sequence[str]) -> bool:
        low, high, *scaled = axis.get_transform().transform(np.r_[axis.get_view_interval(), places])
        gaps = abs(np.diff(scaled) / (high - low)) * length
        widths = np.array([_width(label, size) for label in labels])
        return bool((gaps < (widths[1:] + widths[:-1]) / 2 + size / 3).any())

    size, formatter = em(), axis.get_major_formatter()
    if isinstance(formatter, ticks.Plain):
        formatter.crowds = crowds


def _against_numbers(axes: Axes, study: xr.Dataset, plot: Plot) -> Key:
    if plot["style"] == "points":  # they may come in any order
        study = study[[*plot["curves"], plot["x"], *filter(None, [plot.get("ticks")])]].sortby(
            study[plot["x"]]
        )
    x = study[plot["x"]].to_numpy()
    is_log = plot["scale"] in ("loglog", "logx") and bool((x > 0).any())
    _scale(axes.xaxis, is_log, 5)
    _scale(axes.yaxis, plot["scale"] in ("loglog", "logy") and can_be_log(study, plot), 4)
    usable = x > 0 if is_log else np.isfinite(x)
    key = draw_curves(axes, study, plot, np.where(usable, x, np.nan), as_rows=False)
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log" and high < _LEAST_SPAN * low:
        spare = (_LEAST_SPAN * low / high) ** 0.5
        axes.set_ylim(low / spare, high * spare)
    levels = study[plot.get("ticks") or plot["x"]].to_numpy()[usable]
    if levels.dtype.kind not in "fiu":
        axes.set_xticks(x[usable], [_markup(str(level)) for level in levels])
    elif (is_log or x.dtype.kind in "iu" or plot.get("ticks")) and ticks.are_round(levels):
        axes.set_xticks(np.sort(x[usable]))
        axes.xaxis.set_major_formatter(ticks.Plain(dict(zip(x[usable], levels, strict=True))))
    return key


def _against_names(axes: Axes, study: xr.Dataset, plot: Plot, width: float) -> tuple[Key, float]:
    """A row of dots for each name, which stands above it."""
    names = [_fitted(name, width - 2.5 * em()) for name in study[plot["x"]].to_numpy()]
    rows = np.cumsum([_height(name) + 0.85 * em() for name in names])
    height = max(rows[-1] + 0.8 * em(), _HEIGHT * em())
    _scale(axes.xaxis, plot["scale"] in ("loglog", "logy") and can_be_log(study, plot), 5)
    key = draw_curves(axes, study, plot, rows, as_rows=True)
    axes.set_ylim(rows[-1] + 0.8 * em(), 0)
    axes.spines["left"].set_visible(False)
    axes.tick_params("y", length=0, pad=0)
    axes.grid(axis="y", color="0.88")
    axes.set_axisbelow(True)
    axes.set_yticks(rows, [_markup(name) for name in names], ha="left", va="bottom")
    for label in axes.get_yticklabels():
        label.set_transform(offset_copy(label.get_transform(), axes.figure, y=0.3 * em(), units="points"))  # type: ignore[arg-type]
    return key, height


def _legend(axes: Axes, key: Key, width: float, room: Room) -> float:
    """Set a legend below the axes' labels, in as many columns as fit, and return its height."""
    handle, gap = 2 * em(), 0.7 * em()
    entries = [(mark, _fitted(label, width - handle - em())) for mark, label in key if label]
    if len(key) < 2 or not entries:
        return 0
    marks, labels = zip(*entries, strict=True)
    for count in range(len(labels), 0, -1):
        columns = np.array_split(np.array(labels), count)
        needed = sum(max(map(_width, column)) + handle + gap for column in columns) - gap
        if needed <= width - 1.5 * em():
            break
    spare = width - room.left - room.right - needed
    shift = min(spare / 2, spare + room.right - em() / 2)  # centred under the axes, if the panel has room
    corner = offset_copy(axes.transAxes, axes.figure, shift, -room.below, "points")  # type: ignore[arg-type]
    axes.legend(
        list(marks),
        [_markup(label) for label in labels],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=corner,
        ncols=count,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        columnspacing=0.7,
        handlelength=1.6,
        handletextpad=0.4,
        labelspacing=0.2,
    )
    return max(sum(map(_height, column)) for column in columns)

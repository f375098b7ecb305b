"""The marks inside a panel: curves with their intervals, and rows of dots.

A look means one thing in every figure: measurements take the style's colours, and each role has its own.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mfnode.measures.estimates import student
from mfnode.report.wording import label, number, setting

Plot = dict[str, Any]  # a `studies.findings.Plot`, as its file stores it
Key = list[tuple[Artist, str]]  # the entries of a legend

_REPEATS = ("replicate", "data_set")
_MOST_MARKERS, _MOST_MEMBERS = 12, 6
_ROLES: dict[str, dict[str, Any]] = {
    "exact": {"linestyle": "--", "marker": "+", "linewidth": 1, "zorder": 3},
    "bound": {"color": "#D55E00", "linestyle": "--", "marker": "|"},
    "floor": {"color": "0.45", "linestyle": "-.", "marker": "x"},
    "prior": {"color": "#CC79A7", "linestyle": ":", "marker": "1"},
    "observed": {"linestyle": "", "marker": "o", "zorder": 4},
}
_SECONDS = (  # how further curves of one role differ from its first
    {"linestyle": (0, (1, 1.2)), "marker": "2"},
    {"linestyle": (0, (5, 1, 1, 1, 1, 1)), "marker": "3"},
)


class Curve(NamedTuple):
    """A mean over replicates along x, and the ends of its 95% interval. They are NaN with one replicate."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def looks(plot: Plot) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each curve's array, role and look. A curve that is labelled `exact`, say, has that role."""
    cycle = list(matplotlib.rcParams["axes.prop_cycle"])
    is_grey = all(len(set(to_rgba(each.get("color", "black"))[:3])) == 1 for each in cycle)
    seen: Counter[str] = Counter()
    for name, called in plot["curves"].items():
        role = plot.get("roles", {}).get(name, called)
        role = role if role in _ROLES else "measured"
        index, seen[role] = seen[role], seen[role] + 1
        if role == "measured":
            shapes = {"marker": "os^DvP"[index % 6], "linestyle": ("-", "--", "-.", ":")[index % 4]}
            yield name, role, shapes | cycle[index % len(cycle)]
        else:
            look = _ROLES[role] | (_SECONDS[(index - 1) % len(_SECONDS)] if index else {})
            if is_grey or "color" not in look:
                look["color"] = matplotlib.rcParams["text.color"]
            yield name, role, look


def _curves(array: xr.DataArray, along: str, is_log: bool = False) -> list[Curve]:
    """One for each entry of any further dimensions. An interval stays within the array's `valid_range`."""
    repeats = [dim for dim in _REPEATS if dim in array.dims and dim != along]
    values = array.transpose(*repeats, ..., along).to_numpy().astype(float)
    values = values.reshape(math.prod(values.shape[: len(repeats)]), -1, array.sizes[along])
    known = np.ma.masked_invalid(values)
    mean, counts = known.mean(0).filled(np.nan), known.count(0)
    half = np.full(mean.shape, np.nan)
    for count in np.unique(counts[counts > 1]):
        half[counts == count] = known.std(0)[counts == count] / np.sqrt(count - 1) * student(int(count))
    low, high = np.clip([mean - half, mean + half], *array.attrs.get("valid_range", (-np.inf, np.inf)))
    if is_log:
        mean = np.where(mean > 0, mean, np.nan)
        low = np.maximum(low, mean / 10)
    return [Curve(*each) for each in zip(mean, low, high, strict=True)]


def can_be_log(study: xr.Dataset, plot: Plot) -> bool:
    along = str(study[plot["x"]].dims[0])
    return any((curve.mean > 0).any() for name in plot["curves"] for curve in _curves(study[name], along))


def _members(array: xr.DataArray, along: str) -> list[str]:
    """A name for each curve of an array, if it has several that its coordinates tell apart, and few enough."""
    dims = [dim for dim in array.dims if dim not in (*_REPEATS, along)]
    if not dims or not set(dims) <= set(array.coords):
        return []
    names = [
        [
            f"{label(array[dim].attrs.get('long_name', dim))} = {setting(value)}"
            for value in array[dim].values.tolist()
        ]
        for dim in dims
    ]
    members = [", ".join(combination) for combination in itertools.product(*names)]
    return members if len(members) <= _MOST_MEMBERS else []


def draw_curves(axes: Axes, study: xr.Dataset, plot: Plot, x: np.ndarray, as_rows: bool) -> Key:
    """Each array against `x`. With `as_rows`, `x` runs down the side and the values run across.

    Where an array has named members, the colour tells the member, and the line and the marker tell the array.
    """
    along = str(study[plot["x"]].dims[0])
    is_log = "log" in (axes.get_xscale() if as_rows else axes.get_yscale())
    key: Key = []
    colours: dict[str, Any] = {}
    for name, role, look in looks(plot):
        curves, members = _curves(study[name], along, is_log), _members(study[name], along)
        is_bundle = len(curves) > 1 and not members
        look |= _marks(role, "rows" if as_rows else plot["style"], is_bundle, len(x))
        for curve, member in itertools.zip_longest(curves, members):
            colour = {"color": colours.setdefault(member, to_rgba(f"C{len(colours)}"))} if member else {}
            line = _draw(axes, x, curve, look | colour, as_rows)
        if not members or len(plot["curves"]) > 1:
            look["color"] = "0.3" if members else line.get_color()
            key.append((Line2D([], [], **look), plot["curves"][name]))
    key += [(Patch(color=colour), member) for member, colour in colours.items()]
    if plot["slope"] is not None and not as_rows:
        key += _guide(axes, x, np.asarray(axes.lines[0].get_ydata()), plot["slope"])
    return key


def _draw(axes: Axes, x: np.ndarray, curve: Curve, look: dict[str, Any], as_rows: bool) -> Line2D:
    """An interval is a band about a line, or bars on points."""
    (line,) = axes.plot(*((curve.mean, x) if as_rows else (x, curve.mean)), **look)
    if np.isnan(curve.low).all():
        return line
    if look["linestyle"] and len(x) > 1:
        axes.fill_between(x, curve.low, curve.high, color=line.get_color(), alpha=0.2, linewidth=0)
    else:
        (axes.hlines if as_rows else axes.vlines)(x, curve.low, curve.high, color=line.get_color())
    return line


def _marks(role: str, style: str, is_bundle: bool, points: int) -> dict[str, Any]:
    """Markers where there are few enough to see. What is not measured is a line wherever it can be one."""
    if role == "observed":
        return {"markersize": 3}
    if role != "measured":
        is_alone = style == "rows" or points == 1
        return {"linestyle": "", "markersize": 7, "markeredgewidth": 1.4} if is_alone else {"marker": ""}
    if style != "lines":
        return {"linestyle": "", **({"markersize": 2.5} if points > 2 * _MOST_MARKERS else {})}
    if is_bundle:
        return {"marker": "", "linewidth": 0.8}
    return {"marker": ""} if points > _MOST_MARKERS else {}


def _guide(axes: Axes, x: np.ndarray, mean: np.ndarray, slope: float) -> Key:
    """A line of the claimed slope through the coarsest level, so that a faster rate falls below it."""
    usable = (x > 0) & (mean > 0)
    if not usable.any():
        return []
    power, mean = x[usable].astype(float) ** slope, mean[usable]
    height = mean[power.argmax()] / power.max() if slope else np.exp(np.log(mean).mean())
    (line,) = axes.plot(
        x[usable], height * power, color="0.78", linewidth=3, marker="", linestyle="-", zorder=0
    )
    return [(line, f"slope {number(slope)}")]

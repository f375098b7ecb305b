"""`mfnode.figure`: a study or a run as a Matplotlib figure of your own to change."""

import json
import math
from pathlib import Path

import matplotlib
import xarray as xr
from matplotlib.figure import Figure

from mfnode.errors import UserError
from mfnode.report.curves import Plot
from mfnode.report.drawing import draw_panel, em, styled
from mfnode.report.runs import pictures_of
from mfnode.store.datasets import Source, open_result
from mfnode.store.validation import validate_study

_WIDTH, _HEIGHT = 27, 21  # of a panel, in font sizes


def columns_for(panels: int) -> int:
    return 2 if panels == 4 else max(1, min(panels, 3))


def figure(study: Source | xr.DataArray, style: str | Path | None = None) -> Figure:
    """The panels of a study or of a run, as one Matplotlib figure.

    `study` is a file or a dataset. A run, whole or sliced, gives its cost over s, its clouds of particles, and its
    trajectories where it stored them. `style` is a Matplotlib style sheet, by name or path, to lay over ours.
    """
    if isinstance(study, xr.DataArray):
        return _drawn(study.to_dataset(name=study.name or "unnamed"), style)
    if isinstance(study, xr.Dataset):
        return _drawn(open_result(study), style)
    with open_result(study) as opened:
        return _drawn(opened, style)


def _require_plot_arrays(study: xr.Dataset, plot: Plot) -> None:
    """Reject a `study` from which a selection has removed something that `plot` draws."""
    validate_study(study, dict.fromkeys(plot["curves"], ()))
    if plot["style"] == "cloud":
        for name in plot["curves"]:
            if study[name].ndim != 2 or study[name].shape[1] not in (2, 3):
                raise UserError(
                    f"the study's `{name}` has sizes {dict(study[name].sizes)}, and a cloud is [point, 2 or 3]. "
                    "Give the study without that selection or transposition."
                )
        return
    axis = study.get(plot["x"])
    if axis is None or axis.ndim != 1:
        raise UserError(
            f"a panel needs the study's `{plot['x']}` along one dimension. Give the study without the selection, "
            "renaming or concatenation that changed it."
        )
    names = [*plot["curves"], *filter(None, [plot.get("ticks")])]
    validate_study(study, dict.fromkeys(names, (str(axis.dims[0]),)))


def _drawn(result: xr.Dataset, style: str | Path | None) -> Figure:
    if "plots" in result.attrs:
        arrays, plots = result.compute(), json.loads(result.attrs["plots"])
        for plot in plots:
            _require_plot_arrays(arrays, plot)
    else:
        arrays, plots = pictures_of(result)
    columns = columns_for(len(plots))
    rows = max(1, math.ceil(len(plots) / columns))
    with styled(style):
        inches = em() / 72
        drawn = Figure(figsize=(columns * _WIDTH * inches, rows * _HEIGHT * inches), layout="constrained")
        if (
            paper := matplotlib.rcParams["savefig.facecolor"]
        ) != "auto":  # the style is gone when it is saved
            drawn.set_facecolor(paper)
        for index, plot in enumerate(plots, 1):
            draw_panel(drawn.add_subplot(rows, columns, index), arrays, plot, _WIDTH * em())
    return drawn

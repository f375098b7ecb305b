"""The workflow's job for one study: its figure as a PDF, and all that the page needs of it as JSON."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from mfnode.report.curves import Plot
from mfnode.report.drawing import Room, axis_names, draw_panel, em, styled
from mfnode.report.figures import columns_for
from mfnode.report.records import contents
from mfnode.report.wording import without_keys
from mfnode.store.atomic import publishing

# In font sizes. Four panels across a printed page, or two across a phone, then have text of over 7 pt.
_WIDTH = 17.5
_POINTS_AN_INCH = 72


def write_figure(study: xr.Dataset, style: str | None, pdf: Path, panels: Path, key: str) -> None:
    plots = json.loads(study.attrs["plots"])
    with styled(style):
        figure, width = Figure(), _WIDTH * em()
        figure.set_layout_engine("none")  # whatever the style asks for
        rooms = [draw_panel(figure.add_axes((0, 0, 1, 1)), study, plot, width) for plot in plots]
        cells = _arrange(figure, rooms, width)
        with publishing(pdf) as draft:
            metadata = {"CreationDate": None, "Keywords": f"mfnode key {key}"}
            figure.savefig(draft, format="pdf", metadata=metadata, bbox_inches=figure.bbox_inches)
        pictures = [_cut_out(figure, axes, cell) for axes, cell in zip(figure.axes, cells, strict=True)]
    drawn = [_described(study, plot) | picture for plot, picture in zip(plots, pictures, strict=True)]
    with publishing(panels) as draft:
        draft.write_text(json.dumps({"key": key, **contents(study), "panels": drawn}))


def _arrange(figure: Figure, rooms: list[Room], width: float) -> list[Bbox]:
    """Size the figure, set its axes in rows, and return each panel's cell in inches."""
    columns = columns_for(len(rooms))
    heights = [room.above + room.height + room.below for room in rooms]
    rows = [max(heights[first : first + columns]) for first in range(0, len(rooms), columns)]
    size = np.array([columns * width, sum(rows) or width])
    figure.set_size_inches(*size / _POINTS_AN_INCH)
    cells = []
    for index, (axes, room, height) in enumerate(zip(figure.axes, rooms, heights, strict=True)):
        row, column = divmod(index, columns)
        left, bottom = column * width, size[1] - sum(rows[:row]) - height
        box = Bbox.from_bounds(
            left + room.left, bottom + room.below, width - room.left - room.right, room.height
        )
        axes.set_position(Bbox(box.get_points() / size))
        cells.append(Bbox.from_bounds(*np.array([left, bottom, width, height]) / _POINTS_AN_INCH))
    return cells


def _cut_out(figure: Figure, panel: Axes, cell: Bbox) -> dict[str, Any]:
    """One panel by itself, so that the page can set it beside those of other studies."""
    for axes in figure.axes:
        axes.set_visible(axes is panel)
    svg = io.BytesIO()
    figure.savefig(
        svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")), bbox_inches=cell
    )
    width, height = (round(side * _POINTS_AN_INCH) for side in cell.size)
    return {"svg": base64.b64encode(svg.getvalue()).decode(), "width": width, "height": height}


def _described(study: xr.Dataset, plot: Plot) -> dict[str, Any]:
    x, y = axis_names(study, plot)
    is_named = plot["style"] != "cloud" and study[plot["x"]].dtype.kind not in "fiu"
    shows = f"{y} {'by' if is_named else 'against'} {x}" if x else y
    return {
        "shows": shows,
        "caption": without_keys(plot.get("caption") or shows),
        "arrays": list(plot["curves"]),
    }

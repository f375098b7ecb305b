"""A panel of particles in a plane, over the density that they should follow."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mfnode.report.curves import Key, Plot, looks

_MOST_PARTICLES = 400


def draw_clouds(axes: Axes, study: xr.Dataset, plot: Plot) -> Key:
    """An array [point, 2] is a cloud of particles, and one with a third column of weights is a density."""
    key: Key = []
    for name, _, look in looks(plot):
        points = study[name].to_numpy()
        points = points[np.isfinite(points).all(1)]
        if points.shape[1] == 2:
            look |= {"linestyle": "", "markersize": 2 if len(points) > 100 else 4, "markeredgewidth": 0}
            (mark,) = axes.plot(*points[:_MOST_PARTICLES].T, **look)
            key.append((mark, plot["curves"][name]))
        else:
            _density(axes, points[:, :2], points[:, 2])
            key.append((Patch(color="0.7"), plot["curves"][name]))
    return key


def _density(axes: Axes, points: np.ndarray, weights: np.ndarray) -> None:
    mass, sides = np.histogramdd(points, [_edges(column) for column in points.T], weights=weights)
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in sides]
    shades = [str(shade) for shade in np.linspace(0.92, 0.5, 5)]
    contours = axes.contourf(*centres, mass.T, np.linspace(0.02, 1, 6) * mass.max(), colors=shades)
    contours.sticky_edges.x.clear()
    contours.sticky_edges.y.clear()
    axes.ignore_existing_data_limits = True  # a grid is far wider than its law
    axes.update_datalim(points[weights > 0.01 * weights.max()])
    for line in axes.lines:
        axes.update_datalim(line.get_xydata())


def _edges(values: np.ndarray) -> np.ndarray:
    """A cell for each line of a grid, or even cells for scattered points."""
    lines = np.unique(values.round(9))
    if not 1 < len(lines) < 200:
        return np.histogram_bin_edges(values, 24)
    middles = (lines[1:] + lines[:-1]) / 2
    return np.r_[2 * lines[0] - middles[0], middles, 2 * lines[-1] - middles[-1]]

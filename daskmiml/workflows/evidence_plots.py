"""Draw one bag's instance scores: as a heat map over their positions, or along their times.

A picture has a bounded number of cells, and each shows the highest score in it. A mean would hide the one tile that
matters among 100,000.
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from daskmiml.errors import require
from daskmiml.workflows.page import Picture, new_figure, picture
from daskmiml.workflows.places import Positions, Times

MAP_CELLS = 120  # along the longer side, so that a cell is at least two pixels wide on the page
TIMELINE_CELLS = 400  # likewise
SPACING_SAMPLE = 1000  # points whose nearest neighbours tell the size of a tile
# Inches. Two maps fit side by side on the page, and a timeline takes its width.
MAP_SIZE = {"width": 4.8, "height": 3.8}
TIMELINE_SIZE = {"width": 9.6, "height": 1.9}
COLOURS = "viridis"  # its lowest colour is dark, so that a cold tile differs from a place without any
KEY_COLOUR = "#e8400c"
BAR_COLOUR = "#31688e"


class Scored(NamedTuple):
    """One bag's instances, for one label."""

    scores: np.ndarray
    keys: np.ndarray  # the places of those that are listed beside the picture
    highest: float  # the top of the scale, which the label's pictures share


def heat_map(positions: Positions, scored: Scored, description: str) -> Picture:
    points = np.column_stack([positions.x, positions.y])
    is_placed = np.isfinite(points).all(axis=1)
    grid = map_grid(points[is_placed], scored.scores[is_placed])

    figure, (axes,) = new_figure(1, **MAP_SIZE)
    figure.set_layout_engine("compressed")  # the one for axes of a fixed aspect
    far_corner = grid.corner + grid.cell_size * np.array(grid.highest.shape[::-1])
    extent = (grid.corner[0], far_corner[0], grid.corner[1], far_corner[1])
    image = axes.imshow(
        grid.highest, COLOURS, vmin=0, vmax=scored.highest, origin="lower", extent=extent, interpolation="none"
    )
    keys = points[scored.keys]
    axes.scatter(keys[:, 0], keys[:, 1], s=130, facecolors="none", edgecolors=KEY_COLOUR, clip_on=False)
    if not positions.grows_upward:
        axes.invert_yaxis()
    axes.set_xlabel(positions.x_title, parse_math=False)
    axes.set_ylabel(positions.y_title, parse_math=False)
    axes.locator_params(nbins=4)
    figure.colorbar(image, label="instance score", shrink=0.8)
    return picture(figure, f"Heat map of {description}")


class Grid(NamedTuple):
    highest: np.ndarray  # (n_rows, n_columns): the highest score in each cell; NaN in one without an instance
    corner: np.ndarray  # the least x and y that it covers
    cell_size: float


def map_grid(points: np.ndarray, scores: np.ndarray) -> Grid:
    """A cell is a square of whole tiles: a single tile, unless there are too many."""
    tile_size = _spacing(points)
    corner = points.min(axis=0) - tile_size / 2  # so that no tile lies on the edge of a cell
    n_tiles_across = np.ptp(points, axis=0).max() / tile_size + 1
    cell_size = tile_size * np.ceil(n_tiles_across / MAP_CELLS)
    columns, rows = ((points - corner) // cell_size).astype(int).T
    highest = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(highest, (rows, columns), scores)
    return Grid(highest=highest, corner=corner, cell_size=float(cell_size))


def timeline(times: Times, scored: Scored, description: str) -> Picture:
    is_timed = np.isfinite(times.starts)
    usual_length = _spacing(times.starts[is_timed, None])
    ends = np.where(np.isnan(times.ends), times.starts + usual_length, times.ends)
    bars = timeline_bars(times.starts[is_timed], ends[is_timed], scored.scores[is_timed])

    def on_axis(seconds: np.ndarray) -> Any:
        return [datetime.fromtimestamp(each, UTC) for each in seconds] if times.are_dates else seconds

    figure, (axes,) = new_figure(1, **TIMELINE_SIZE)
    # The pale band shows where there are instances at all, since most score next to nothing.
    band = np.where(np.isnan(bars.highest), np.nan, scored.highest)
    axes.stairs(band, on_axis(bars.edges), fill=True, color=BAR_COLOUR, alpha=0.08)
    axes.stairs(bars.highest, on_axis(bars.edges), fill=True, color=BAR_COLOUR)
    keys = scored.keys[is_timed[scored.keys]]
    middles = (times.starts[keys] + ends[keys]) / 2
    axes.scatter(on_axis(middles), scored.scores[keys], s=60, facecolors="none", edgecolors=KEY_COLOUR, clip_on=False)
    axes.set_ylim(0, scored.highest)
    axes.margins(x=0)
    if times.are_dates:
        dates = require("matplotlib.dates", "report")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_xlabel(times.title, parse_math=False)
    axes.set_ylabel("instance score")
    return picture(figure, f"Timeline of {description}")


class Bars(NamedTuple):
    highest: np.ndarray  # the highest score of the instances that overlap each bar; NaN where none does
    edges: np.ndarray


def timeline_bars(starts: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> Bars:
    edges = np.unique(np.r_[starts, ends])
    if not 1 < len(edges) <= TIMELINE_CELLS:
        edges = np.linspace(edges[0], edges[-1], TIMELINE_CELLS + 1)
    first_bars = np.minimum(np.searchsorted(edges, starts, "right") - 1, len(edges) - 2)
    end_bars = np.maximum(np.searchsorted(edges, ends), first_bars + 1)
    highest = np.full(len(edges) - 1, np.nan)
    for instance in np.argsort(scores):  # each covers the lower ones before it
        highest[first_bars[instance] : end_bars[instance]] = scores[instance]
    return Bars(highest=highest, edges=edges)


def _spacing(points: np.ndarray) -> float:
    """The usual step from a point to the next, along whichever axis it is longer."""
    distinct = np.unique(points, axis=0)
    if len(distinct) == 1:
        return 1.0
    sample = distinct[:: len(distinct) // SPACING_SAMPLE + 1]
    distances, _ = KDTree(distinct).query(sample, k=[2], p=np.inf)
    return float(np.median(distances))

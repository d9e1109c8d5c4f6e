"""Results as one HTML page that needs no network. The template escapes all text, and plots are embedded images."""

import base64
import io
import warnings
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, NamedTuple

import jinja2
import numpy as np

from daskmiml.errors import require
from daskmiml.storage.files import check_file, replacing

MARK = b'<meta name="generator" content="daskmiml">'


class Picture(NamedTuple):
    source: str
    description: str


class Section(NamedTuple):
    title: str
    text: str
    picture: Picture | None = None
    header: list[str] | None = None
    rows: list[list[Any]] | None = None  # a cell is text, or a list of pictures


def check_report(path: str | Path, *, overwrite: bool) -> None:
    """Before the work, so that a missing extra or a bad path doesn't waste it."""
    require("matplotlib", "report")

    def is_report(file: IO[bytes]) -> bool:
        return MARK in file.read(500)

    check_file(path, "report", is_report, overwrite=overwrite)


def write_report(path: str | Path, title: str, sections: list[Section], *, overwrite: bool = False) -> None:
    check_report(path, overwrite=overwrite)
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    with replacing(path) as file:
        file.write(template.render(title=title, sections=sections).encode())


def image(pixels: np.ndarray, description: str) -> Picture:
    buffer = io.BytesIO()
    require("matplotlib.image", "report").imsave(buffer, np.kron(pixels, np.ones((4, 4))), cmap="gray_r", format="png")
    return Picture("data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode(), description)


def new_figure(n_panels: int, width: float = 10, height: float = 3.4) -> tuple[Any, list[Any]]:
    figure = require("matplotlib.figure", "report").Figure((width, height), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def picture(figure: Any, description: str) -> Picture:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the table beside the plot has the name in full
        figure.savefig(buffer, format="svg")
    return Picture("data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(), description)

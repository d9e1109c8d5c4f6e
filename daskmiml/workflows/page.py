"""Results as one HTML page that needs no network. The template escapes all text, and plots are embedded images."""

import base64
import io
import warnings
from importlib.resources import files
from typing import IO, Any, NamedTuple

import jinja2
import numpy as np

from daskmiml.errors import require
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike

MARK = b'<meta name="generator" content="daskmiml">'  # tells a report, which may be overwritten, from other files
HEAD_BYTES = 500  # the template has MARK within these
PIXEL_SIZE = 4  # an image is enlarged by repeating its pixels, which a browser would blur


class Picture(NamedTuple):
    source: str
    description: str


class Card(NamedTuple):
    """One of a section's like items, with a small table of text."""

    title: str
    text: str
    pictures: list[Picture]
    header: list[str]
    rows: list[list[str]]
    facts: dict[str, str] | None = None  # by their headings


class Section(NamedTuple):
    title: str
    text: str
    picture: Picture | None = None
    header: list[str] | None = None
    rows: list[list[Any]] | None = None  # a cell is text, or a list of pictures
    cards: list[Card] | None = None


def report_output(path: PathLike, *, overwrite: bool) -> Output:
    require("matplotlib", "report")
    return Output(path, "report", _is_report, overwrite)


def check_report(path: PathLike, *, overwrite: bool) -> None:
    """Before the work, so that a missing extra or a bad path doesn't waste it."""
    report_output(path, overwrite=overwrite).check()


def write_report(path: PathLike, title: str, sections: list[Section], *, overwrite: bool = False) -> None:
    with report_output(path, overwrite=overwrite).writing() as file:
        file.write(render(title, sections))


def render(title: str, sections: list[Section]) -> bytes:
    source = files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    return template.render(title=title, sections=sections).encode()


def _is_report(file: IO[bytes]) -> bool:
    return MARK in file.read(HEAD_BYTES)


def image(pixels: np.ndarray, description: str) -> Picture:
    buffer = io.BytesIO()
    enlarged = np.kron(pixels, np.ones((PIXEL_SIZE, PIXEL_SIZE)))
    require("matplotlib.image", "report").imsave(buffer, enlarged, cmap="gray_r", format="png")
    return _embedded(buffer.getvalue(), "image/png", description)


def new_figure(n_panels: int, width: float = 10, height: float = 3.4) -> tuple[Any, list[Any]]:
    """A Matplotlib figure and its row of axes, as `pyplot.subplots` gives them. Sizes are in inches."""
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
    return _embedded(buffer.getvalue(), "image/svg+xml", description)


def _embedded(content: bytes, media_type: str, description: str) -> Picture:
    encoded = base64.b64encode(content).decode()
    return Picture(source=f"data:{media_type};base64,{encoded}", description=description)

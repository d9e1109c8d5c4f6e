"""Find where and when instances lie, from the names and the text of their carried columns."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import NamedTuple

import numpy as np

from daskmiml.formats.names import words

# The patterns are for `words(name)`.
BOTH_AXES = re.compile(r"(.*[/_])?(coords?|coordinates|positions?|locations?|bbox|xy)")
# The part of a name that says "across", and what stands in its place in the name of the other axis.
AXIS_WORDS = (
    (r"(?<![a-z])x(?![a-z])", "y"),
    (r"^x(?=min|coord|pos)|(?<=tile|grid|spot)x$|(?<=patch|coord)x$|(?<=pos|loc)x$", "y"),
    (r"(?<![a-z])col(umn)?(?![a-z])", "row"),
    (r"(?<![a-z])left$", "top"),
    (r"(?:(?<=coords_)|(?<=coord_))0$", "1"),
    (r"^longitude$", "latitude"),
    (r"^(lon|lng)$", "lat"),
)
GROWS_UPWARD = ("lat", "latitude")  # on an image, the second axis grows downward

UNIT = r"(_?(time|stamp|utc|s|sec|secs|seconds|ms|samples?|frame))*(_?[(\[]m?s[)\]])?"
PART = r"((t|time|window|segment|clip|chunk|frame|event)_?)?"
# The earlier a pattern, the surer it is. Places in a text, such as span or char_start, match none.
STARTS = (
    re.compile(rf"{PART}(start|begin|onset){UNIT}"),
    re.compile(rf"(t|ts|time|times|seconds|datetime|.*timestamps?){UNIT}"),
    re.compile(rf"{PART}offset{UNIT}|date|.+_(at|date|utc)|(frame|window|segment)(_?(no|nr|num|number|idx|index))?"),
)
END = re.compile(rf"{PART}(end|stop|offset){UNIT}")

SEPARATORS = re.compile(r"[\s,;()\[\]]+")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d*)?)")
LARGEST = 1e30  # a larger number is no place, and the distances between such could overflow


class Positions(NamedTuple):
    """NaN for an instance whose cells give none."""

    x: np.ndarray
    y: np.ndarray
    x_title: str
    y_title: str
    grows_upward: bool = False


class Times(NamedTuple):
    """NaN for an instance whose cell gives none."""

    starts: np.ndarray
    ends: np.ndarray  # NaN also where only the start is known
    title: str
    are_dates: bool  # if so they are seconds since 1970, in UTC


Columns = Mapping[str, Callable[[], list[str]]]  # by name, a way to read one bag's cells, since few columns are needed


def find_positions(columns: Columns) -> Positions | None:
    """From one column of pairs, such as "[7000, 7224]", or from two columns, such as x and y."""
    for positions in _possible_positions(columns):
        if np.isfinite(positions.x + positions.y).any():
            return positions
    return None


def find_times(columns: Columns) -> Times | None:
    """From numbers, from clock times such as 01:30.5, or from ISO dates."""
    names = [name for pattern in STARTS for name in columns if pattern.fullmatch(words(name))]
    end_names = [name for name in columns if END.fullmatch(words(name))]
    for name in names:
        for parse in (_seconds, _date):
            starts = _parsed(columns[name](), parse)
            if np.isnan(starts).all():
                continue
            ends = np.full(len(starts), np.nan)
            for end_name in end_names:
                later = _parsed(columns[end_name](), parse)
                ends = np.where(np.isnan(ends) & (later > starts), later, ends)
            return Times(starts=starts, ends=ends, title=name, are_dates=parse is _date)
    return None


def _possible_positions(columns: Columns) -> Iterator[Positions]:
    name_of = {words(name): name for name in columns}
    for word, name in name_of.items():
        if BOTH_AXES.fullmatch(word):
            # Of a box or a point in space, the first two numbers are a place on the image.
            items = [[*SEPARATORS.sub(" ", cell).split(), "", ""] for cell in columns[name]()]
            x = _parsed([each[0] for each in items], float)
            y = _parsed([each[1] for each in items], float)
            yield Positions(x=x, y=y, x_title="x", y_title="y")
    for across, down in AXIS_WORDS:
        for word, name in name_of.items():
            other_word = re.sub(across, down, word)
            if other_word != word and other_word in name_of:
                other = name_of[other_word]
                x = _parsed(columns[name](), float)
                y = _parsed(columns[other](), float)
                yield Positions(x=x, y=y, x_title=name, y_title=other, grows_upward=other_word in GROWS_UPWARD)


def _parsed(cells: list[str], parse: Callable[[str], float]) -> np.ndarray:
    values = np.full(len(cells), np.nan)
    for place, cell in enumerate(cells):
        try:
            values[place] = parse(cell.strip())
        except ValueError:
            continue
    return np.where(np.abs(values) < LARGEST, values, np.nan)


def _seconds(cell: str) -> float:
    clock = CLOCK.fullmatch(cell)
    if clock is None:
        return float(cell)
    hours, minutes, seconds = map(float, clock.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def _date(cell: str) -> float:
    moment = datetime.fromisoformat(cell)
    if moment.year in (MINYEAR, MAXYEAR):  # what programs write for "no date"
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

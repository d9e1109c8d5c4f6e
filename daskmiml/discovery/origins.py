"""What tells a person which bag is meant, besides its id: its date, its file and its title.

They are carried columns, and a bag has those of its first instance.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.formats.dates import date_in
from daskmiml.formats.names import DATE, is_a, names_a_title, words
from daskmiml.runtime.arrays import TEXT

FILE_COLUMN = "stream_file"


def origins(bags: Bags) -> np.ndarray:
    """For each bag its date if it carries one, or else the file that it came from, or else ""."""
    dates = _first_filled(bags, _date_columns(bags), date_in)
    if FILE_COLUMN not in bags.carried_columns:
        return dates
    files = bags.carried_columns[FILE_COLUMN][bags.offsets[:-1]]
    return np.where(dates == "", files, dates)


def titles(bags: Bags) -> np.ndarray:
    """For each bag its title if it carries one, or else ""."""
    return _first_filled(bags, _title_columns(bags), str.strip)


def from_file(bags: Bags, name: str) -> Bags:
    """The same bags, marked with the file that they came from."""
    printable = name.encode(errors="replace").decode()  # a file's name needn't be UTF-8
    column = np.full(len(bags.instance_column), printable, TEXT)
    return replace(bags, carried_columns={**bags.carried_columns, FILE_COLUMN: column})


def dates_and_titles(bags: Bags) -> list[str]:
    """The carried columns that `origins` and `titles` read."""
    return [*_date_columns(bags), *_title_columns(bags)]


def _date_columns(bags: Bags) -> list[str]:
    found = [name for name in bags.carried_columns if is_a(DATE, name)]
    return sorted(found, key=lambda name: words(name) != "date")


def _title_columns(bags: Bags) -> list[str]:
    found = [name for name in bags.carried_columns if names_a_title(name, of_a_document=bags.has_text)]
    return sorted(found, key=lambda name: words(name) != "title")


def _first_filled(bags: Bags, columns: list[str], tidy: Callable[[str], str]) -> np.ndarray:
    """For each bag, from the first of these columns in which `tidy` leaves something."""
    texts: np.ndarray = np.zeros(len(bags), TEXT)
    for name in columns:
        cells = bags.carried_columns[name][bags.offsets[:-1]].tolist()
        tidied = {cell: tidy(cell) for cell in set(cells)}
        own_texts = np.array([tidied[cell] for cell in cells], TEXT)
        texts = np.where(texts == "", own_texts, texts)
    return texts

"""Say which file a fault is in."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from daskmiml.errors import InputError
from daskmiml.storage.paths import is_path

UNREADABLE = (pa.ArrowException, OSError, EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class NoRowsError(InputError):
    """A source has no bag, such as a table with nothing but its header, which to a stream is only a quiet day."""


@contextmanager
def naming(source: Any) -> Iterator[None]:
    name = source if is_path(source) else "the table"
    try:
        yield
    except NoRowsError as error:
        raise NoRowsError(f"{name}: {error}") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or name} doesn't exist") from error
    except UNREADABLE as error:
        raise InputError(f"{name}: can't be read: {error}") from error

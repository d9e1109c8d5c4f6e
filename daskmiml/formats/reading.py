"""Open any supported source as bags."""

from importlib import import_module
from pathlib import Path

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty
from daskmiml.data.store import open_store
from daskmiml.errors import InputError
from daskmiml.storage.arrays import absolute, is_remote

READERS = {".npz": "npz", ".mat": "matlab", ".csv": "table", ".parquet": "table"}


def is_readable(path: Path) -> bool:
    return path.suffix.lower() in READERS or (path / "zarr.json").exists()


def read(source: str | Path, *, labels: None = None, empty: Empty = None) -> Bags:
    """Read a file, or open a store lazily. `empty` is as in `Bags.from_arrays`."""
    path = Path(absolute(source))
    if is_remote(str(source)) or path.is_dir():
        bags = open_store(source)
        return bags.with_labels(bags.labels, empty=empty) if empty else bags
    if not path.exists():
        raise InputError(f"{source} doesn't exist")
    if path.suffix.lower() not in READERS:
        raise InputError(f"{source}: unknown format; expected a store or a file ending in {', '.join(READERS)}")
    try:
        return import_module(f"daskmiml.formats.{READERS[path.suffix.lower()]}").read(path, empty)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error

"""Take arrays out of a job's scratch space or cache, for a model that outlives the job."""

import os
import shutil
import uuid
from pathlib import Path

from daskmiml.runtime.arrays import Array, total_bytes
from daskmiml.runtime.machine import active_client, available_memory
from daskmiml.storage.arrays import StoredArray
from daskmiml.storage.paths import Place, filesystem, naming_failures, sizes_under
from daskmiml.storage.scratch import Scratch, remove_with

HELD_BYTES = 64_000_000  # more would be slow to send to a cluster with each prediction
HELD_SHARE = 0.1  # of the free memory, on threads


class ModelFolder:
    """A folder that no job knows of, where workers see it. It lives as long as the array in it is used."""

    def __init__(self, parent: Place, like: Place) -> None:
        self.location = parent / f"daskmiml-model-{uuid.uuid4().hex}"
        if isinstance(self.location, Path):  # a temporary folder is private, and so is this one then
            self.location.mkdir(mode=like.stat().st_mode & 0o777)
        remove_with(self, self.location)


def handed_over(arrays: list[Array]) -> list[Array]:
    """The same values, in memory if they are few, and otherwise each in a `ModelFolder`."""
    n_bytes = sum(total_bytes(array) for array in arrays if _is_temporary(array))
    if n_bytes <= HELD_BYTES or (active_client() is None and n_bytes <= HELD_SHARE * available_memory()):
        return in_memory(arrays)
    return [_in_own_folder(array) for array in arrays]


def in_memory(arrays: list[Array]) -> list[Array]:
    """Read those arrays whose files won't outlive this process."""
    return [array.read() if isinstance(array, StoredArray) and _is_temporary(array) else array for array in arrays]


def _is_temporary(array: Array) -> bool:
    return isinstance(array, StoredArray) and array.owner is not None


def _in_own_folder(array: Array) -> Array:
    if not isinstance(array, StoredArray) or not isinstance(array.owner, Scratch):
        return array
    root = array.location.parent.parent  # above the array's stage
    folder = ModelFolder(root if root == array.owner.cache else root.parent, like=root)
    copy = StoredArray(folder.location / "array", **array.describe())
    copy.owner = folder
    with naming_failures(folder.location):
        for name in sizes_under(array.location):
            _share_file(array.location / name, copy.location / name)
    return copy


def _share_file(source: Place, target: Place) -> None:
    """A hard link takes no room, and chunks are replaced but never changed in place."""
    if not (isinstance(source, Path) and isinstance(target, Path)):
        filesystem(source).cp_file(str(source), str(target))
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # the file system has no links
        shutil.copyfile(source, target)

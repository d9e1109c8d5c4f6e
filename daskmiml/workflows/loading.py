"""Open saved models and stream states."""

from typing import Any

from daskmiml.estimators.model import KIND as MODEL
from daskmiml.members.training import import_all
from daskmiml.storage.folders import read_folder
from daskmiml.storage.paths import PathLike, locate
from daskmiml.storage.records import read_record
from daskmiml.storage.trees import get_tree
from daskmiml.workflows import format_1  # which imports, and so registers, every estimator
from daskmiml.workflows.stream_state import KIND as STATE


def load(path: PathLike) -> Any:
    """Open a saved model. Nothing in it is run as code.

    Parameters
    ----------
    path : path
        A folder that a model's `save` wrote, or a stream's state folder.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.
    """
    if (read_record(locate(path)) or {}).get("kind") == STATE:
        return load_tree(path, STATE).model
    return load_tree(path, MODEL)


def load_tree(path: PathLike, kind: str) -> Any:
    import_all()
    return read_folder(path, kind, lambda folder: get_tree(folder, format_1.upgrade))

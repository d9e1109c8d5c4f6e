"""MATLAB files as MIML papers publish them: a cell array of bags, and a labels × bags matrix of -1 and +1."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty
from daskmiml.errors import DaskMIMLError, InputError, require, some
from daskmiml.formats.files import File
from daskmiml.formats.options import left_out_note

HALVES = ("train", "test")


class Half(NamedTuple):
    arrays: list[np.ndarray]  # one for each bag
    labels: np.ndarray | None


def read(file: File, empty: Empty) -> Bags:
    variables = _variables(file)
    cells = {name: value for name, value in variables.items() if value.dtype == object and value.size}
    texts = {name: value for name, value in cells.items() if value.flat[0].dtype.kind == "U"}
    bag_lists = [name for name in cells if name not in texts]
    targets = [name for name in variables if name not in cells and re.search("target|label|^y$", _leaf(name))]
    if not bag_lists:
        raise InputError(f"has no cell array of bags, only {some(variables, 6)}")

    halves = []
    used_targets = []
    for half in ("",) if len(bag_lists) == 1 else HALVES:
        named = [name for name in bag_lists if half in _leaf(name)]
        if len(named) != 1 or len(bag_lists) > len(HALVES):
            raise InputError(f"has several cell arrays, {some(bag_lists, 6)}; keep one, or a train and a test half")
        arrays = list(cells[named[0]].ravel())
        target = _find_target({name: variables[name] for name in targets if half in _leaf(name)}, len(arrays))
        used_targets += [target] if target else []
        halves.append(Half(arrays, _by_bag(variables[target], len(arrays)) if target else None))

    y = _labels(halves)
    width = 0 if y is None else y.shape[1]
    name_lists = [name for name in texts if texts[name].size == width and re.search("class|label", _leaf(name))][:1]
    label_names = ["".join(cell.ravel()).strip() for name in name_lists for cell in texts[name].ravel()]
    arrays = [array for half in halves for array in half.arrays]
    bags = Bags.from_list(arrays, y, label_names=label_names or None, empty=empty)

    left_out = [name for name in variables if name not in (*bag_lists, *used_targets, *name_lists)]
    roles = {"labels": used_targets + name_lists, "features": bag_lists, "left out": left_out}
    schema = {role: names for role, names in roles.items() if names}
    return replace(bags, notes=left_out_note(left_out, "as neither bags nor labels"), schema=schema)


def _variables(file: File) -> dict[str, Any]:
    with file.open_seekable() as source:
        try:
            is_hdf5 = scipy.io.matlab.matfile_version(source)[0] == 2
            return dict(_flatten_hdf5(source) if is_hdf5 else _flatten(scipy.io.loadmat(source)))
        except DaskMIMLError:
            raise
        except Exception as error:  # SciPy raises many kinds
            raise InputError(f"can't be read as a MATLAB file: {error}") from error


def _labels(halves: list[Half]) -> np.ndarray | None:
    """A half that has no matrix is unlabelled."""
    widths = {half.labels.shape[1] for half in halves if half.labels is not None}
    if len(widths) > 1:
        raise InputError(f"its halves have {min(widths)} and {max(widths)} labels")
    if not widths:
        return None
    width = widths.pop()
    parts = [np.full((len(half.arrays), width), np.nan) if half.labels is None else half.labels for half in halves]
    return np.vstack(parts)


def _flatten(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if name.startswith("__"):
            continue
        if value.dtype.names and value.size == 1:
            yield from _flatten({field: value.flat[0][field] for field in value.dtype.names}, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _flatten_hdf5(source: Any) -> Iterator[tuple[str, Any]]:
    """Version 7.3, as SciPy gives the earlier ones. HDF5 holds each array transposed, and a cell as references."""
    h5py = require("h5py", "hdf5")

    def value(node: Any, depth: int = 0) -> Any:
        if isinstance(node, h5py.Group):  # a sparse matrix
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            matrix = sp.csc_array((node.get("data", [])[:], node.get("ir", [])[:], node["jc"][:]), shape=shape)
            matrix.check_format()
            return matrix
        if node.attrs.get("MATLAB_empty", 0) or node.external or node.is_virtual or depth > 1:
            return np.zeros((0, 0))
        array = np.asarray(node).T
        if node.attrs.get("MATLAB_class") in (b"char", "char"):
            return np.array([array.astype("<u2").tobytes().decode("utf-16-le")])
        for place in np.ndindex(array.shape) if array.dtype == object else ():
            array[place] = value(file[array[place]], depth + 1)
        return array

    with h5py.File(source, "r") as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        for name, node in nodes.items():
            variable = isinstance(node, h5py.Dataset) or "MATLAB_sparse" in node.attrs
            if variable and not name.startswith("#") and "MATLAB_sparse" not in node.parent.attrs:
                yield name.replace("/", "."), value(node)


def _leaf(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _find_target(candidates: dict[str, Any], n_bags: int) -> str | None:
    matrices = {name: value for name, value in candidates.items() if value.dtype.kind in "biuf" and value.ndim == 2}
    fitting = [name for name, value in matrices.items() if n_bags in value.shape]
    if len(fitting) > 1:
        raise InputError(f"has several label matrices, {some(fitting)}; keep one")
    if not fitting:
        for name, value in matrices.items():
            raise InputError(f"there are {n_bags} bags, but {name} is {value.shape[0]} × {value.shape[1]}")
        return None
    return fitting[0]


def _by_bag(matrix: Any, n_bags: int) -> np.ndarray:
    """As bags × labels. A square matrix is taken as labels × bags, which is the custom."""
    matrix = matrix.toarray() if sp.issparse(matrix) else matrix
    return matrix.T if matrix.shape[1] == n_bags else matrix

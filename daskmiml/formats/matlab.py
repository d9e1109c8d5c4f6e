"""MATLAB files as MIML papers publish them: a cell array of bags, and a labels × bags matrix of -1 and +1."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Empty
from daskmiml.errors import DaskMIMLError, InputError, require, some
from daskmiml.formats.options import open_bytes

HALVES = ("train", "test")


def read(path: str, empty: Empty) -> Bags:
    try:
        with open_bytes(path) as file:
            is_hdf5 = scipy.io.matlab.matfile_version(file)[0] == 2
            variables = dict(_flatten_hdf5(file) if is_hdf5 else _flatten(scipy.io.loadmat(file)))
    except DaskMIMLError:
        raise
    except Exception as error:  # SciPy raises many kinds
        raise InputError(f"can't be read as a MATLAB file: {error}") from error
    cells = {name: value for name, value in variables.items() if value.dtype == object and value.size}
    texts = {name: value for name, value in cells.items() if value.flat[0].dtype.kind == "U"}
    bag_lists = [name for name in cells if name not in texts]
    targets = [name for name in variables if name not in cells and re.search("target|label|^y$", _leaf(name))]
    if not bag_lists:
        raise InputError(f"has no cell array of bags, only {some(variables, 6)}")

    bags, labels = [], []
    for half in ("",) if len(bag_lists) == 1 else HALVES:
        named = [name for name in bag_lists if half in _leaf(name)]
        if len(named) != 1 or len(bag_lists) > len(HALVES):
            raise InputError(f"has several cell arrays, {some(bag_lists, 6)}; keep one, or a train and a test half")
        bags.append(list(cells[named[0]].ravel()))
        labels.append(_targets({name: variables[name] for name in targets if half in _leaf(name)}, len(bags[-1])))
    widths = {part.shape[1] for part in labels if part is not None}
    if len(widths) > 1:
        raise InputError(f"its halves have {min(widths)} and {max(widths)} labels")
    if not widths:
        return Bags.from_list([bag for half in bags for bag in half])
    width = widths.pop()
    y = np.vstack([np.full((len(b), width), np.nan) if p is None else p for b, p in zip(bags, labels, strict=True)])
    names = [value for name, value in texts.items() if value.size == width and re.search("class|label", _leaf(name))]
    label_names = ["".join(cell.ravel()).strip() for cell in names[0].ravel()] if names else None
    return Bags.from_list([bag for half in bags for bag in half], y, label_names=label_names, empty=empty)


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


def _targets(candidates: dict[str, Any], n_bags: int) -> np.ndarray | None:
    """As bags × labels. A square matrix is taken as labels × bags, which is the custom."""
    matrices = {name: value for name, value in candidates.items() if value.dtype.kind in "biuf" and value.ndim == 2}
    fitting = [name for name, value in matrices.items() if n_bags in value.shape]
    if len(fitting) > 1:
        raise InputError(f"has several label matrices, {some(fitting)}; keep one")
    if not fitting:
        for name, value in matrices.items():
            raise InputError(f"there are {n_bags} bags, but {name} is {value.shape[0]} × {value.shape[1]}")
        return None
    matrix = matrices[fitting[0]]
    matrix = matrix.toarray() if sp.issparse(matrix) else matrix
    return matrix.T if matrix.shape[1] == n_bags else matrix

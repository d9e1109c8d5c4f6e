"""Nested components as JSON plus arrays.

Arrays in memory share one stored array of bytes, since each zarr array costs milliseconds to open. Only those
that grow with the corpus get their own, and stay on disk when loaded.
"""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskmiml import components
from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import TEXT, Array, LazyArray, Numbers, total_bytes
from daskmiml.storage.folders import Folder
from daskmiml.storage.writer import Writer

LAZY_BYTES = 32_000_000  # a smaller array is quicker to load at once than to read in blocks
ALIGNMENT = 64  # a cache line, at which BLAS reads fastest

Fields = dict[str, Any]
Upgrade = Callable[[str, Fields], Any]  # builds today's value from the type and fields of a node without a version


def put_tree(writer: Writer, tree: Any) -> None:
    """Besides plain values, containers and arrays, the tree may hold what `components` lists."""
    encoder = _Encoder(writer)
    writer.details["tree"] = encoder.encode(tree)
    writer.add("packed", np.concatenate([np.zeros(0, np.uint8), *encoder.packed]), compress=False)


def get_tree(folder: Folder, upgrade: Upgrade | None = None) -> Any:
    try:
        return _Decoder(folder, upgrade).decode(folder.details["tree"])
    except (KeyError, TypeError, ValueError) as error:
        raise StoreError(f"{folder.location} holds something that this daskmiml can't load: {error}") from error


class _Encoder:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.packed: list[np.ndarray] = []
        self._nodes: dict[int, Any] = {}  # of the arrays so far, by their ids
        self._arrays: list[Array] = []  # held, so that their ids aren't used again

    def encode(self, value: Any, large_field: str | None = None) -> Any:
        if isinstance(value, Numbers):
            return {"numbers": len(value)}
        if isinstance(value, np.ndarray | LazyArray):
            return self._array(value, large_field)
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if sp.issparse(value):
            return {"csr": self.encode([value.data, value.indices, value.indptr]), "shape": self.encode(value.shape)}
        if isinstance(value, dict):
            return {"dict": [[key, self.encode(item)] for key, item in value.items()]}
        if type(value) in (list, tuple):
            return [self.encode(item, large_field) for item in value]
        return self._component(value)

    def _component(self, value: Any) -> Any:
        # A user's subclass of an estimator is saved as that estimator.
        known = next((components.BY_TYPE[cls] for cls in type(value).__mro__ if cls in components.BY_TYPE), None)
        if known is None:
            raise StoreError(f"a {type(value).__name__} can't be saved")
        encoded = {
            name: self.encode(item, name if name in known.large_fields else None)
            for name, item in _fields_of(value).items()
        }
        return {"type": known.tag, "version": known.version, "fields": encoded}

    def _array(self, array: Array, large_field: str | None) -> Any:
        if id(array) not in self._nodes:
            self._arrays.append(array)
            if large_field and total_bytes(array) > LAZY_BYTES:
                name = f"{large_field}-{len(self.writer.arrays)}"
                self.writer.add(name, array, "Saving")
                self._nodes[id(array)] = {"array": name}
            else:
                self._nodes[id(array)] = self._pack(np.asarray(array))
        return self._nodes[id(array)]

    def _pack(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "TU":
            return {"text": array.tolist()}
        # BLAS rounds differently in another memory order, and a loaded model must score to the same bit.
        order: Any = "F" if array.flags.f_contiguous else "C"
        raw = array.astype(array.dtype.newbyteorder("<"), copy=False).ravel(order).view(np.uint8)
        start = sum(map(len, self.packed))
        self.packed += [raw, np.zeros(-len(raw) % ALIGNMENT, np.uint8)]
        return {"packed": start, "dtype": array.dtype.name, "shape": list(array.shape), "order": order}


class _Decoder:
    def __init__(self, folder: Folder, upgrade: Upgrade | None) -> None:
        self.folder = folder
        self.upgrade = upgrade
        self.packed = folder.arrays["packed"].read()

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"numbers": int(count)}:
                return Numbers(count)
            case {"text": list(items)}:
                return np.array(items, TEXT)
            case {"packed": int(start), "dtype": str(dtype), "shape": list(shape), "order": order}:
                values = np.frombuffer(self.packed, np.dtype(dtype).newbyteorder("<"), math.prod(shape), start)
                return values.reshape(shape, order=order)
            case {"array": str(name)}:
                return self.folder.arrays[name]
            case {"float": str(text)}:
                return float(text)
            case {"csr": list(parts), "shape": list(shape)}:
                return sp.csr_array(tuple(self.decode(parts)), shape=tuple(shape))
            case {"dict": list(pairs)}:
                return {key: self.decode(item) for key, item in pairs}
            case {"type": str(tag), "fields": dict(encoded)}:
                decoded = {name: self.decode(item) for name, item in encoded.items()}
                return self._component(tag, node.get("version"), decoded)
        return node

    def _component(self, tag: str, version: int | None, decoded: Fields) -> Any:
        if version is None and self.upgrade is not None:
            return self.upgrade(tag, decoded)
        known = components.BY_TAG[tag]
        if version != known.version:
            raise ValueError(f"its {tag} has version {version}, and this one's is {known.version}; upgrade daskmiml")
        return getattr(known.type, "_from_fields", known.type)(**decoded)


def _fields_of(value: Any) -> Fields:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.metadata.get("saved", True)}
    return value._asdict() if isinstance(value, tuple) else value._to_fields()  # type: ignore[attr-defined]

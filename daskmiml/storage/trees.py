"""Nested records as JSON plus arrays. Loading builds only the listed types, and runs no code from the file.

Arrays in memory share one stored array of bytes, since each zarr array costs milliseconds to open. Only those
that grow with the corpus get their own, and stay on disk when loaded.
"""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskmiml.errors import StoreError
from daskmiml.runtime.arrays import TEXT, LazyArray, Numbers, total_bytes
from daskmiml.storage.folders import Folder
from daskmiml.storage.writer import Writer

LAZY_FIELDS = ("instances", "id_column", "instance_id_column", "state", "layout")  # these may be lazy arrays
LAZY_BYTES = 32_000_000
ALIGNMENT = 64


def put_tree(writer: Writer, tree: Any) -> None:
    """Besides containers, a node is a named tuple, a dataclass, or an object with `stored_fields()`."""
    packed: list[np.ndarray] = []
    seen: dict[int, tuple[Any, Any]] = {}  # holds on to each array, so that its id isn't reused

    def pack(array: np.ndarray) -> Any:
        if array.dtype.kind in "TU":
            return {"text": array.tolist()}
        # BLAS rounds differently in another memory order, and a loaded model must score to the same bit.
        order: Any = "F" if array.flags.f_contiguous else "C"
        raw = array.astype(array.dtype.newbyteorder("<"), copy=False).ravel(order).view(np.uint8)
        start = sum(map(len, packed))
        packed.extend([raw, np.zeros(-len(raw) % ALIGNMENT, np.uint8)])
        return {"packed": start, "dtype": array.dtype.name, "shape": list(array.shape), "order": order}

    def encode(value: Any, field: str = "") -> Any:
        if isinstance(value, Numbers):
            return {"numbers": len(value)}
        if isinstance(value, np.ndarray | LazyArray):
            if id(value) in seen:
                return seen[id(value)][1]
            if field in LAZY_FIELDS and total_bytes(value) > LAZY_BYTES:
                node: Any = {"array": f"{field}-{len(writer.arrays)}"}
                writer.add(node["array"], value, "Saving")
            else:
                node = pack(np.asarray(value))
            seen[id(value)] = value, node
            return node
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if sp.issparse(value):
            return {"csr": encode([value.data, value.indices, value.indptr]), "shape": encode(value.shape)}
        if isinstance(value, dict):
            return {"dict": [[key, encode(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return [encode(item, field) for item in value]
        named = {name: encode(item, name) for name, item in _fields_of(value).items()}
        return {"type": type(value).__name__, "fields": named}

    writer.details["tree"] = encode(tree)
    writer.add("packed", np.concatenate([np.zeros(0, np.uint8), *packed]), compress=False)


def get_tree(folder: Folder, find_type: Callable[[str], Any]) -> Any:
    packed = folder.arrays["packed"].read()

    def decode(node: Any) -> Any:
        match node:
            case list():
                return [decode(item) for item in node]
            case {"numbers": int(count)}:
                return Numbers(count)
            case {"text": list(items)}:
                return np.array(items, TEXT)
            case {"packed": int(start), "dtype": str(dtype), "shape": list(shape), "order": order}:
                values = np.frombuffer(packed, np.dtype(dtype).newbyteorder("<"), math.prod(shape), start)
                return values.reshape(shape, order=order)
            case {"array": str(name)}:
                return folder.arrays[name]
            case {"float": str(text)}:
                return float(text)
            case {"csr": list(parts), "shape": list(shape)}:
                return sp.csr_array(tuple(decode(parts)), shape=tuple(shape))
            case {"dict": list(pairs)}:
                return {key: decode(item) for key, item in pairs}
            case {"type": str(name), "fields": dict(named)}:
                kind = find_type(name)
                return getattr(kind, "from_stored", kind)(**{field: decode(item) for field, item in named.items()})
        return node

    try:
        return decode(folder.details["tree"])
    except (KeyError, TypeError, ValueError) as error:
        raise StoreError(f"{folder.location} holds something that this daskmiml can't load: {error}") from error


def _fields_of(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value._asdict() if isinstance(value, tuple) else value.stored_fields()  # type: ignore[attr-defined]

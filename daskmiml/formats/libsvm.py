"""LibSVM's sparse text, with one label or several a row, read by scikit-learn."""

import io
import re
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels, as_labels
from daskmiml.errors import InputError
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.files import File
from daskmiml.formats.options import MOST_FEATURES, MOST_LABELS, Request, check_limit
from daskmiml.formats.schema import Schema
from daskmiml.formats.tags import class_numbers

ENDINGS: tuple[str, ...] = (".svm", ".libsvm", ".svmlight")
COUNTS = re.compile(rb"(\d+) (\d+) (\d+)\s*")  # of rows, features and labels: the Extreme Classification Repository's
ROW = re.compile(rb"[-+\d,.]*( +qid:\d+)?([ \t]+\d+:[-+.\deE]+)+\s*(#.*)?\s*")


def is_libsvm(file: File) -> bool:
    """For a .txt file, which is otherwise a table."""
    with file.open() as source:
        lines = source.read(1_000_000).splitlines()[:8]
    rows = [line for line in lines if line.strip() and not line.startswith(b"#") and not COUNTS.fullmatch(line)]
    return any(map(ROW.fullmatch, rows))


def read(file: File, request: Request) -> Bags:
    """Features are named by their numbers in the file, so that files which start at 0 and at 1 can't be mixed up."""
    from sklearn.datasets import load_svmlight_file

    with file.open() as source:
        content = source.read().removeprefix(b"\xef\xbb\xbf")
    first_line, _, rest = content.partition(b"\n")
    counts = COUNTS.fullmatch(first_line)
    try:
        x, y, queries = load_svmlight_file(
            io.BytesIO(rest if counts else content), multilabel=True, zero_based=True, query_id=True
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"can't be read as LibSVM: {error}") from error
    if counts and int(counts[1]) != x.shape[0]:
        raise InputError(f"has {x.shape[0]:,} rows, but its first line says {int(counts[1]):,}")
    if x.shape[0] == 0:
        raise NoRowsError("has no rows")
    first, stop = _feature_range(x, int(counts[2]) if counts else None, request)
    check_limit(stop - first, MOST_FEATURES, "features")
    x.resize(x.shape[0], stop)
    names = [str(number) for number in range(first, stop)]
    bags = Bags.from_arrays(x[:, first:], np.arange(x.shape[0] + 1), _labels(y, request), feature_names=names)
    notes = ["Left out, as not a feature: 'qid'."] if len(queries) else []
    return replace(bags, notes=notes, schema={"labels": ["labels"], "features": names})


def _feature_range(x: sp.csr_matrix, stated: int | None, request: Request) -> tuple[int, int]:
    """A file needn't use its first or last feature, so those of the model or store that it is for count too."""
    known = [int(name) for name in request.known_features if name.isdecimal()]
    is_from_zero = stated is not None or (x.indices == 0).any() or 0 in known
    return 0 if is_from_zero else 1, max(x.shape[1], stated or 0, max(known, default=0) + 1)


def _labels(rows: list[tuple[float, ...]], request: Request) -> Labels:
    numbers = sorted({number for row in rows for number in row})
    check_limit(len(numbers), MOST_LABELS, "labels")
    if fractions := [number for number in numbers if not number.is_integer()]:
        raise InputError(f"has the target {fractions[0]:g}, which isn't the number of a label")
    names = [str(int(number)) for number in numbers]
    meanings = class_numbers(set(names), Schema([]), request.options)
    named = [[meanings[str(int(number))] for number in row] for row in rows]
    listed = [None if None in row else [name for name in row if name] for row in named]
    labels = Labels.from_names(listed, [name for name in names if meanings[name]])
    return as_labels(labels, len(rows), empty=request.empty_of_own_labels, doubt_zeros=True)

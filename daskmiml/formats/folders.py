"""Sort the files of a folder or a zip archive into data, labels and the rest, and account for each."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from daskmiml.errors import InputError, counted, some
from daskmiml.formats import bag_files, documents, tables
from daskmiml.formats.faults import NoRowsError
from daskmiml.formats.files import File
from daskmiml.formats.options import left_out_note, option
from daskmiml.storage.paths import Place

CONVERT_TO_NPY = "save each as a .npy file instead, as with np.save(name, array)"
CONVERT_TO_TABLE = "save it as .parquet or .csv instead"
# What to do about the formats that users bring, and that aren't read.
ADVICE = {
    **dict.fromkeys(
        (".pt", ".pth"),
        "PyTorch files aren't read, since loading one can run code; save each as a .npy file instead, with "
        "np.save(name, torch.load(file, weights_only=True).numpy())",
    ),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), f"pickles aren't read, since they can run code; {CONVERT_TO_NPY}"),
    ".safetensors": f"safetensors files aren't read; {CONVERT_TO_NPY}",
    ".json": "a .json file isn't read; save it as .jsonl, with an object on each line",
    **dict.fromkeys((".xls", ".ods", ".numbers"), "such a spreadsheet isn't read; save it as .xlsx or .csv"),
    **dict.fromkeys((".feather", ".arrow", ".h5ad", ".rds", ".orc", ".avro"), f"that isn't read; {CONVERT_TO_TABLE}"),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "such an archive isn't read; unpack it, and give the folder"),
    **dict.fromkeys(
        bag_files.ENDINGS,
        "one array may be one bag or many; give the folder that has a file for each bag, or use Bags.from_arrays",
    ),
}
UNREAD_BAGS = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".safetensors")
# Which of the files beside these count is known only to the tool that wrote them.
BOOKKEEPING = {"_delta_log": "a Delta table", "_temporary": "the output of a Spark job that hasn't finished"}
REMARKS = re.compile(r"(?i)readme|licen[cs]e|changelog|notes?$|citation")


class Contents(NamedTuple):
    files: list[File]  # the bags, or the parts of a table, or one file of any format
    is_a_file_a_bag: bool = False
    are_documents: bool = False
    label_file: File | None = None
    notes: tuple[str, ...] = ()


def sort_files(everything: list[File], named: list[Place], *, has_labels: bool) -> Contents:
    """`has_labels` says that the user has given them. The files `named` by options aren't data."""
    for folder in {part for file in everything for part in PurePosixPath(file.name).parts} & BOOKKEEPING.keys():
        raise InputError(f"is {BOOKKEEPING[folder]}, as {folder} shows; write its rows to plain Parquet files")
    is_litter = {file.name: file.is_litter() for file in everything}
    files = [file for file in everything if not is_litter[file.name] and not any(_is_at(file, each) for each in named)]
    contents = _with_bag_files(files, has_labels) or _with_documents(files, has_labels) or _with_tables(files)
    used = {file.name for file in (*contents.files, contents.label_file) if file}
    notes = left_out_note([file.name for file in files if file.name not in used], "as not part of the data")
    if litter := [name for name in is_litter if is_litter[name]]:
        notes.append(f"Passed over {counted(len(litter), 'file')} of other programs' own: {some(litter)}.")
    if contents.label_file:
        notes.append(f"Took the labels from {contents.label_file.name!r}.")
    return contents._replace(notes=tuple(notes))


def _is_at(file: File, place: Place) -> bool:
    if file.archive is not None or file.place.name != place.name:
        return False
    return str(file.place.resolve()) == str(place.resolve())


def _having(files: list[File], *endings: str) -> list[File]:
    return [file for file in files if file.ending in endings]


def _with_bag_files(files: list[File], has_labels: bool) -> Contents | None:
    bags = _having(files, *bag_files.ENDINGS)
    of_bags = {file.stem for file in bags}
    bags = [file for file in bags if not _has_positions_of(file, of_bags)]
    archives = _having(files, ".npz")
    if bags or len(archives) > 1 or (archives and archives[0].archive is None):
        stems = {file.stem for file in bags}
        bags += [file for file in archives if file.stem not in stems]
    # Extractors often write each bag in two formats. A bag that is only in one that we don't read would be lost.
    stems = {file.stem for file in bags}
    unread = [file for file in _having(files, *UNREAD_BAGS) if file.stem not in stems]
    if unread and (bags or not _having(files, *tables.PARQUET)):
        raise InputError(f"{unread[0].name}: {ADVICE[unread[0].ending]}")
    if not bags:
        return None
    chosen = {file.name for file in bags}
    in_order = [file for file in files if file.name in chosen]
    return Contents(in_order, is_a_file_a_bag=True, label_file=None if has_labels else _label_file(files))


def _with_documents(files: list[File], has_labels: bool) -> Contents | None:
    """Beside as many tables, such files are only remarks on those."""
    texts = _having(files, *documents.ENDINGS)
    if not texts or (len(files) == 1 and files[0].archive is not None and files[0].ending == ".txt"):
        return None
    sheets = [file for file in _having(files, *tables.OPTIONS) if file.ending != ".txt"]
    others = [file for file in (*sheets, *_having(files, ".arff", ".mat")) if "label" not in file.stem.lower()]
    n_texts = sum(not REMARKS.match(file.stem) for file in texts)
    if others and n_texts <= len(others):
        return None
    return Contents(texts, are_documents=True, label_file=None if has_labels else _label_file(files))


def _has_positions_of(file: File, stems: set[str]) -> bool:
    found = re.fullmatch(r"(.+)[_.-](coords|coordinates|positions)", file.stem)
    return found is not None and found[1] in stems


def _label_file(files: list[File]) -> File | None:
    sheets = [file for file in _having(files, *tables.OPTIONS) if file.ending != ".txt"]
    sheets = [file for file in sheets if "label" in file.stem.lower()] or sheets
    if len(sheets) > 1:
        raise InputError(f"has several tables, {some([file.name for file in sheets])}; name one in {option('labels')}")
    return next(iter(sheets), None)


def _with_tables(files: list[File]) -> Contents:
    is_archive = bool(files) and files[0].archive is not None
    if is_archive and len(files) == 1:
        return Contents(files)
    parts = _having(files, *tables.PARQUET)
    parts = parts or [file for file in _having(files, *tables.OPTIONS) if file.ending != ".txt"]
    if is_archive and not parts:
        others = [file for file in files if file.ending != ".xml"]  # an ARFF file may bring its list of labels
        parts = others if len(others) == 1 else []
    if not parts:
        for file in _having(files, *ADVICE):
            raise InputError(f"{file.name}: {ADVICE[file.ending]}")
        found = some([file.name for file in files]) or "nothing"
        what = "zip members" if is_archive else "files"
        fault = InputError if files else NoRowsError
        raise fault(f"has no tables, documents, nor .npy or .h5 files among its {what}, only {found}")
    return Contents(parts)

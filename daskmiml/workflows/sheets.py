"""Choose the bags to label next, and write them as a sheet that `annotate` takes back."""

from typing import Any, NamedTuple

from daskmiml.data.bags import Bags
from daskmiml.errors import InputError, check_count
from daskmiml.storage.files import Output
from daskmiml.storage.paths import PathLike, locate
from daskmiml.workflows import sheet_page, sheet_table
from daskmiml.workflows.guide import corpus_of
from daskmiml.workflows.sheet_items import sheet_items
from daskmiml.workflows.suggesting import plan_round

TABLE_WRITERS = {".csv": sheet_table.write_csv, ".xlsx": sheet_table.write_workbook}
PAGE_ENDINGS = (".html", ".htm")


class Sheet(NamedTuple):
    """What a sheet lists."""

    ids: list[str]
    chosen: list[str]  # for each bag: "suggested", "random" or "suspect"


def write_sheet(
    bags: Any, out: PathLike, count: int = 40, *, suspects: int = 0, random_state: Any = 0, overwrite: bool = False
) -> Sheet:
    """Write the bags that `suggest` picks as a sheet to label, as `daskmiml suggest` does.

    Parameters
    ----------
    bags : Bags, or the path of a store
    out : path
        A .csv or .xlsx file with an empty `labels` column, which `annotate` takes back once it is filled in. Or a
        .html page to label in, which saves a file for `annotate`.
    count : int
        How many unlabelled bags. There are fewer if the others are all copies, as in `suggest`.
    suspects : int
        Also list the bags of up to so many given labels that are probably wrong.
    random_state : int, Generator or None
    overwrite : bool
        Replace an earlier sheet, but never one with labels that the bags don't have yet.

    Returns
    -------
    Sheet
        The bags' `ids`, and how each was `chosen`.

    Examples
    --------
    >>> import tempfile
    >>> bags = Bags.from_texts(["Rates rose.", "A late goal.", "Rain is due."], encoder="words")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     len(write_sheet(bags, f"{folder}/todo.csv", 2).ids)
    2
    """
    check_count("count", count, 0)
    check_count("suspects", suspects, 0)
    bags = corpus_of(bags)
    _checked_output(out, bags, overwrite)  # before the work
    if count == 0 and suspects == 0:
        raise InputError("ask for some bags with count= (--count), or for suspect labels with suspects= (--suspects)")
    if bags.labelled.all() and suspects == 0:
        raise InputError("every bag is labelled; suspects= (--suspects) lists the labels that may be wrong")
    plan = plan_round(bags, count, n_suspects=suspects, random_state=random_state)
    if len(plan.rows) == 0:
        raise InputError("there is nothing to list: no suspect label, and no bag to label that isn't a copy")

    place = locate(out)
    write_table = TABLE_WRITERS.get(place.suffix.lower())
    items = sheet_items(bags, plan, (sheet_table if write_table else sheet_page).LONGEST_DOCUMENT)
    # Checked again, since somebody may have worked in the earlier sheet meanwhile.
    with _checked_output(out, bags, overwrite).writing() as file:
        if write_table:
            write_table(sheet_table.sheet_table(items, has_text=bags.has_text), file)
        else:
            sheet_page.write_page(items, bags, place, file)
    return Sheet(ids=[item.id for item in items], chosen=list(plan.chosen_by))


def _checked_output(path: PathLike, bags: Bags, overwrite: bool) -> Output:
    place = locate(path)
    if place.suffix.lower() in PAGE_ENDINGS:
        output = Output(path, "sheet", sheet_page.is_page, overwrite)
    elif place.suffix.lower() in TABLE_WRITERS:
        earlier = sheet_table.opened_sheet(path) if place.is_file() else None
        if earlier is not None and sheet_table.holds_work(earlier, bags):
            raise InputError(
                f"{path} holds labels or remarks that aren't in the store, so it is never replaced; "
                "`annotate` merges its labels, or choose another path"
            )
        output = Output(path, "sheet", lambda _file: earlier is not None, overwrite)
    else:
        raise InputError(f"{path} must end in .csv, .xlsx or .html")
    output.check()
    return output

"""The command that writes a sheet to label."""

from collections import Counter

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import say
from daskmiml.errors import counted


@click.command()
@click.argument("store")
@click.option("--out", required=True, metavar="FILE", help="A .csv or .xlsx sheet, or a .html page to label in.")
@click.option("--count", type=click.IntRange(0), default=40, help="How many unlabelled bags.")
@click.option("--suspects", type=click.IntRange(0), default=0, help="Also list so many given labels that may be wrong.")
@options.seed
@options.overwrite("sheet, unless it has labels that STORE lacks")
@options.runs_on_dask
@options.uses_scratch
def suggest(store: str, out: str, count: int, suspects: int, seed: int, overwrite: bool) -> None:
    """Write a sheet of the bags in STORE that would teach the most. `annotate` takes it back."""
    from daskmiml.data.bags import open_store
    from daskmiml.data.label_cells import NO_LABEL
    from daskmiml.formats.typed_labels import AGREED
    from daskmiml.storage.paths import locate
    from daskmiml.workflows.sheet_page import saved_name
    from daskmiml.workflows.sheets import PAGE_ENDINGS

    sheet = dm.write_sheet(open_store(store), out, count, suspects=suspects, random_state=seed, overwrite=overwrite)
    ways = ", ".join(f"{n_bags:,} {way}" for way, n_bags in Counter(sheet.chosen).most_common())
    say(f"Wrote {counted(len(sheet.ids), 'bag')} to {out}: {ways}")
    if len(sheet.ids) - sheet.chosen.count("suspect") < count:
        say("There are no more unlabelled bags, except perhaps copies of these or of labelled ones.")
    place = locate(out)
    if place.suffix.lower() in PAGE_ENDINGS:
        say(f"Open it in a browser. Its Save button downloads {saved_name(place)}, for `daskmiml annotate`.")
    else:
        say(f"In its `labels` column write names between |, {NO_LABEL} for no label, or {AGREED} for the proposal.")
        say("Then give it to `daskmiml annotate`. A row that you leave empty changes nothing.")

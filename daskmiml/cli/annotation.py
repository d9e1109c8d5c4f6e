"""Commands that change a store's labels and look back at them."""

from collections import Counter
from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_table, say
from daskmiml.errors import counted, some


@click.command()
@click.argument("store")
@click.argument("file", required=False)
@click.option("--undo", is_flag=True, help="Take back the last change to the labels. Again goes back further.")
@options.reads_labels
def annotate(store: str, file: str | None, undo: bool, reading: dict[str, Any]) -> None:
    """Merge the labels in FILE into STORE. Bags that it doesn't label keep what they have."""
    if not file and not undo:
        raise click.UsageError("give a label FILE, or --undo")
    changes = dm.annotate(store, file, undo=undo, **reading)
    for note in changes.notes:
        say(note)
    lists = {"Added": changes.added, "Changed": changes.changed, "Removed": changes.removed}
    for verb, ids in lists.items():
        if ids:
            say(f"{verb} the labels of {counted(len(ids), 'bag')}: {some(ids)}")
    if changes.new_labels:
        say(f"{counted(len(changes.new_labels), 'new label')}: {some(changes.new_labels, 8)}")
    if not any(lists.values()):
        say("No bag's labels changed")
    say(f"{store} holds {dm.read(store).summary()}")


@click.command()
@click.argument("store")
@click.option("--export", type=(int, str), metavar="N FILE", help="Write revision N as a label file.")
@options.overwrite("label file")
def history(store: str, export: tuple[int, str] | None, overwrite: bool) -> None:
    """List every revision of the labels that STORE has had. The last is the current one.

    `evaluate STORE --curve` measures what each has gained.
    """
    from daskmiml.formats.annotating import export_revision, label_history

    if export:
        number, file = export
        count = export_revision(store, number, file, overwrite=overwrite)
        say(f"Wrote the labels of {counted(count, 'bag')} to {file}")
        return
    rows = [["revision", "time", "by", "labelled bags", "labels", "chosen"]]
    for revision, chosen in label_history(store):
        labelled = "damaged" if chosen is None else f"{chosen.total():,}"
        ways = ", ".join(f"{count:,} {way}" for way, count in (chosen or Counter()).most_common())
        n_labels = f"{len(revision.names):,}"
        rows.append([str(revision.revision), revision.time or "", revision.action, labelled, n_labels, ways])
    print_table(rows)

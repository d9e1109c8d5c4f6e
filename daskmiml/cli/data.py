"""Commands that store and describe a corpus."""

from typing import Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_json, print_table, say
from daskmiml.errors import some

LISTED_COLUMNS = 6
LISTED_LABELS = 20


@click.command()
@click.argument("source")
@click.argument("store")
@click.option("--append", is_flag=True, help="Add the bags to the store, all or nothing.")
@options.overwrite("store")
@options.reads_data
@options.runs_on_dask
def ingest(source: str, store: str, append: bool, overwrite: bool, reading: dict[str, Any]) -> None:
    """Copy SOURCE into a checksummed zarr STORE."""
    if append and overwrite:
        raise click.UsageError("give --append or --overwrite, not both")
    bags = dm.ingest(source, store, append=append, overwrite=overwrite, **reading)
    for note in bags.notes:
        say(note)
    say(f"{store} holds {bags.summary()}")


@click.command()
@click.argument("store")
@click.argument("file")
@options.overwrite("export")
@options.reads_data
def export(store: str, file: str, overwrite: bool, reading: dict[str, Any]) -> None:
    """Write STORE as a .parquet or relational .arff FILE."""
    bags = options.read_data(store, reading)
    dm.export(bags, file, overwrite=overwrite)
    say(f"Wrote {bags.summary()} to {file}")


@click.command()
@click.argument("data")
@options.as_json
@options.reads_data
def info(data: str, as_json: bool, reading: dict[str, Any]) -> None:
    """Describe DATA, a store or a file."""
    bags = options.read_without_embedding(data, reading, aloud=not as_json)
    counts = dict(zip(bags.label_names, bags.labels.counts().tolist(), strict=True))
    sizes = {"min": int(bags.sizes.min()), "mean": float(bags.sizes.mean()), "max": int(bags.sizes.max())}
    facts = {
        "bags": len(bags),
        "labelled": int(bags.labelled.sum()),
        "instances": len(bags.instance_column),
        "features": bags.n_features,
        "labels": len(counts),
    }
    if bags.groups is not None:
        facts["groups"] = len(set(bags.groups.tolist()) - {""})
    encoder = {} if bags.encoder is None else {"encoder": str(bags.encoder)}
    if as_json:
        names = {"feature_names": bags.feature_names, "schema": bags.schema, "notes": bags.notes}
        print_json({**facts, "bag_size": sizes, "label_counts": counts, **encoder, **names})
        return
    bag_size = f"{sizes['min']:,} to {sizes['max']:,}, mean {sizes['mean']:.1f}"
    print_table([*((name, f"{count:,}") for name, count in facts.items()), ("bag size", bag_size), *encoder.items()])
    if bags.schema:
        say()
        print_table(
            [("role", "columns"), *((role, some(names, LISTED_COLUMNS)) for role, names in bags.schema.items())]
        )
    if counts:
        commonest = sorted(counts, key=counts.__getitem__, reverse=True)[:LISTED_LABELS]
        say()
        print_table([("label", "bags"), *((name, f"{counts[name]:,}") for name in commonest)])
    if len(counts) > LISTED_LABELS:
        say(f"and {len(counts) - LISTED_LABELS:,} rarer labels; --json lists them all")

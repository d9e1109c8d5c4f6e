"""Read small batches of a store together: the model remembers their rows, and each trip to a cluster is slow."""

from dataclasses import replace

from daskmiml.data.bags import Bags
from daskmiml.discovery.origins import dates_and_titles
from daskmiml.runtime.arrays import Array, Subset, block, total_bytes
from daskmiml.runtime.tasks import compute
from daskmiml.text.passages import TEXT_COLUMN

LARGEST_COLUMN_BYTES = 8_000_000  # several batches are held at once, so larger ones are left to the scoring tasks
# Numbers stand for these two, so that no carried column can have their names.
INSTANCES = 0
IDS = 1


def prefetched(batches: list[Bags]) -> list[Bags]:
    """The same batches, with what the model remembers of them in memory, where that is small."""
    columns = [_remembered_columns(bags) for bags in batches]
    reads = {}
    for place, own_columns in enumerate(columns):
        for name, column in own_columns.items():
            if isinstance(column, Subset) and total_bytes(column) <= LARGEST_COLUMN_BYTES:
                reads[place, name] = block(column, slice(0, len(column)))
    if not reads:
        return batches
    for (place, name), values in zip(reads, compute(list(reads.values())), strict=True):
        columns[place][name] = values
    return [_with_columns(bags, own_columns) for bags, own_columns in zip(batches, columns, strict=True)]


def _remembered_columns(bags: Bags) -> dict[str | int, Array]:
    """The carried ones by their names."""
    carried = [*dates_and_titles(bags), *([TEXT_COLUMN] if bags.has_text else [])]
    columns: dict[str | int, Array] = {INSTANCES: bags.instance_column, IDS: bags.id_column}
    return columns | {name: bags.carried_columns[name] for name in carried}


def _with_columns(bags: Bags, columns: dict[str | int, Array]) -> Bags:
    carried = {name: columns.get(name, column) for name, column in bags.carried_columns.items()}
    return replace(bags, instance_column=columns[INSTANCES], id_column=columns[IDS], carried_columns=carried)

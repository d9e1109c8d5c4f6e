"""Read small batches of a store together: the model remembers their rows, and each trip to a cluster is slow."""

from dataclasses import replace

from daskmiml.data.bags import Bags
from daskmiml.runtime.arrays import Subset, block, total_bytes
from daskmiml.runtime.tasks import compute

LARGEST_COLUMN_BYTES = 8_000_000  # several batches are held at once, so larger ones are left to the scoring tasks


def prefetched(batches: list[Bags]) -> list[Bags]:
    """The same batches, with their instances and ids in memory where those are small."""
    reads = {}
    for place, bags in enumerate(batches):
        for name in ("instance_column", "id_column"):
            column = getattr(bags, name)
            if isinstance(column, Subset) and total_bytes(column) <= LARGEST_COLUMN_BYTES:
                reads[place, name] = block(column, slice(0, len(column)))
    if not reads:
        return batches

    columns = compute(list(reads.values()))
    fetched = batches.copy()
    for (place, name), values in zip(reads, columns, strict=True):
        fetched[place] = replace(fetched[place], **{name: values})
    return fetched

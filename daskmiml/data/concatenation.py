"""Join bags that are in memory."""

from collections.abc import Sequence

import numpy as np

from daskmiml.data.held import HeldBags
from daskmiml.kernels.offsets import offsets_of


def concatenated(parts: Sequence[HeldBags]) -> HeldBags:
    """The bags of all parts, in order. The parts must have the same features; their ids may repeat."""
    instances = np.concatenate([part.instance_column for part in parts])
    sizes = np.concatenate([part.sizes for part in parts])
    ids = np.concatenate([part.id_column for part in parts])
    return HeldBags.unchecked(instances, offsets_of(sizes), ids)

"""Rows that were sent twice, or nearly so, are evidence only once."""

import numpy as np

from daskmiml.data.held import HeldBags
from daskmiml.kernels.copies import find_families
from daskmiml.kernels.fingerprints import Fingerprints, partial_fingerprints
from daskmiml.kernels.scaling import fit_scaling

SAMPLE_INSTANCES = 1000  # for the features' spreads


def is_original(bags: HeldBags) -> np.ndarray:
    """Whether each bag is the first of its copies."""
    instances = bags.instance_column
    sample = instances[np.random.default_rng(0).permutation(len(instances))[:SAMPLE_INSTANCES]]
    partial = partial_fingerprints(instances, bags.offsets, fit_scaling("standard", sample))
    return find_families(Fingerprints.of(partial, bags.sizes), sample) == np.arange(len(bags))

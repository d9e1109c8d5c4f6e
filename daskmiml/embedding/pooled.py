"""Embed bags, a block of instances at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daskmiml.data import corpus as stages
from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.regroup import merge_by_bag, offsets_within
from daskmiml.kernels.gaussian import Landmarks
from daskmiml.kernels.pooling import Pool, View, finish_block, merge_partials, pool_block
from daskmiml.kernels.scaling import fit_scaling
from daskmiml.runtime.arrays import block, row_bytes
from daskmiml.runtime.blocks import cut_bags
from daskmiml.runtime.tasks import compute, constant, share, task

Recipe = tuple[str, float, tuple[str, ...]]  # a scaling, the sharpness of its affinities, and kinds of pool


def make_pools(sample: np.ndarray, recipe: Recipe, n_landmarks: int) -> list[Pool]:
    """Pools on one view, whose landmarks are the first distinct rows of a sample in random order."""
    name, sharpness, kinds = recipe
    scaling = fit_scaling(name, sample)
    scaled = scaling.apply(sample[: 2 * n_landmarks])
    firsts = {row.tobytes(): place for place, row in reversed(list(enumerate(scaled)))}
    view = View(name, scaling, Landmarks.at(scaled[sorted(firsts.values())[:n_landmarks]], sharpness))
    return [Pool(view, kind, view.landmarks.whitening() if kind == "mean" else None) for kind in kinds]


def corpus_pools(corpus: Corpus, recipes: tuple[Recipe, ...], n_landmarks: int) -> list[list[Pool]]:
    sample = constant(corpus.once(stages.sample))
    return compute([task(make_pools, sample, recipe, n_landmarks) for recipe in recipes], "Choosing landmarks")


def embed(bags: Bags, pools: Sequence[Pool], bag_bytes: int = 0, budget: int = 0) -> tuple[list[slice], list[Any]]:
    """Ranges of bags, and for each a task that gives every pool's embeddings.

    `bag_bytes` is the memory that the caller's own task will need for each bag. `budget` is as in `cut`.
    """
    maxima = np.concatenate([pool.columns() for pool in pools])
    per_bag = 8 * len(maxima) + bag_bytes
    per_instance = row_bytes(bags.instances) + int(per_bag / bags.sizes.mean())
    rows = cut_bags(bags.offsets, per_instance, least=2048, budget=budget)
    shared = share(list(pools), len(rows))
    pieces = [task(pool_block, block(bags.instances, r), offsets_within(bags.offsets, r), shared) for r in rows]
    ranges, partials = merge_by_bag(pieces, rows, bags.offsets, partial(merge_partials, maxima))
    return ranges, [task(finish_block, part, shared) for part in partials]


def embed_now(bags: Bags, pools: Sequence[Pool]) -> list[np.ndarray]:
    """Each pool's embeddings of a few bags."""
    return [np.concatenate(parts) for parts in zip(*compute(embed(bags, pools)[1]), strict=True)]

"""How alike bags are, as dot products of dense rows. No label is used."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.data.workspace import Workspace
from daskmiml.features.documents import corpus_sample, meaning_pools, terms_of
from daskmiml.features.kept import Recipe, kept_features, pools_of
from daskmiml.features.pools import MeanPool, RelativeMaxPool
from daskmiml.features.words import DocumentFrequencies, term_blocks
from daskmiml.kernels.scaling import lengths, shortened
from daskmiml.runtime.tasks import compute, compute_in_order, constant, share, task

# What a bag holds on the whole, and whether it has even one instance of each kind. With plain maxima, all the small
# clusters would look the same.
VECTORS = Recipe("standard", sharpness=3.0, pools=(MeanPool, RelativeMaxPool))
VECTOR_LANDMARKS = 500  # half of a ranker's, since a choice of bags needs less detail than their scores
SKETCH_WIDTH = 1024  # the cosines of documents' terms are then off by about 0.03
# The shares of the kernel between documents: their directions, their nearest passages and their terms. More weight
# on the terms picked worse, since few documents share most of them.
TEXT_SHARES = (0.4, 0.3, 0.3)
LEAST_LENGTH = 1e-4  # of rows less their mean; shorter ones differ only by rounding


class Likeness(NamedTuple):
    features: np.ndarray  # centred, and of unit length on average
    wording: np.ndarray | None  # of documents: their weighted terms, of unit length


def likeness_of(workspace: Workspace, rows: np.ndarray, n_landmarks: int) -> Likeness:
    """Of a few thousand of the workspace's bags. On documents it reuses the work of a fit with `n_landmarks`."""
    if not workspace.bags.has_text:
        pools = workspace.remembered(pools_of, (VECTORS,), VECTOR_LANDMARKS)
        parts = compute(kept_features(workspace, rows, pools))
        return Likeness(_side_by_side(parts, [1 / len(parts)] * len(parts)), wording=None)
    directions, nearest = compute(kept_features(workspace, rows, meaning_pools(workspace, n_landmarks)))
    # As the member for words takes them. Otherwise they would mostly say how long a document is.
    nearest = shortened(nearest - nearest.mean(axis=0))
    wording = _sketch(terms_of(workspace, rows), workspace.remembered(corpus_sample).frequencies)
    return Likeness(_side_by_side([directions, nearest, wording], list(TEXT_SHARES)), wording)


def _side_by_side(parts: list[np.ndarray], shares: list[float]) -> np.ndarray:
    """Each part is centred, and scaled to make up its share of a usual row's squared length."""
    scaled = []
    for part, part_share in zip(parts, shares, strict=True):
        centred = part - part.mean(axis=0)
        usual_length = max(np.sqrt(np.mean(lengths(centred) ** 2)), LEAST_LENGTH)
        scaled.append(centred * np.float32(np.sqrt(part_share) / usual_length))
    return np.hstack(scaled, dtype=np.float32)


def nearest_wording(workspace: Workspace, wording: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row of `wording`, its highest cosine with any number of the workspace's documents."""
    highest = np.zeros(len(wording), np.float32)
    if len(rows) == 0:
        return highest
    blocks = term_blocks(workspace.bags[rows], bag_bytes=4 * (SKETCH_WIDTH + len(wording))).blocks
    shared = share(wording, len(blocks))
    frequencies = constant(workspace.remembered(corpus_sample).frequencies)
    tasks = (task(_highest_cosines, shared, counts, frequencies) for counts in blocks)
    for cosines in compute_in_order(tasks, len(blocks)):
        np.maximum(highest, cosines, out=highest)
    return highest


def _highest_cosines(wording: np.ndarray, counts: sp.csr_array, frequencies: DocumentFrequencies) -> np.ndarray:
    return (wording @ _sketch(counts, frequencies).T).max(axis=1, initial=0)


def _sketch(counts: sp.csr_array, frequencies: DocumentFrequencies) -> np.ndarray:
    """TF-IDF, with each term added to or taken from one column by its hash."""
    terms = counts.indices
    weights = (1 + np.log(counts.data)) * frequencies.inverse(terms)
    weights[terms // SKETCH_WIDTH % 2 == 1] *= -1
    cells = (weights, terms % SKETCH_WIDTH, counts.indptr)
    return shortened(sp.csr_array(cells, shape=(counts.shape[0], SKETCH_WIDTH)).toarray())

"""Embed passages as Dask tasks, a block at a time."""

from collections.abc import Iterator

import numpy as np
from dask.delayed import Delayed
from dask.utils import format_bytes

from daskmiml.errors import InputError
from daskmiml.runtime.arrays import TEXT, Array, Blocked, LazyArray, Rows, Subset, block, total_bytes
from daskmiml.runtime.blocks import between, cut
from daskmiml.runtime.machine import available_memory
from daskmiml.runtime.resources import check_on_workers
from daskmiml.runtime.tasks import compute_in_order, constant, task
from daskmiml.storage.digests import digest
from daskmiml.storage.scratch import Scratch, current_scratch
from daskmiml.text.choosing import to_record
from daskmiml.text.encoder import Encoder

EMBEDDING = "Embedding"
# Of a block. The most take a sentence model a few seconds, which is all that a kill loses.
FEWEST_PASSAGES = 32
MOST_PASSAGES = 1024
BLOCKS_PER_THREAD = 4  # passages differ in length, and smaller blocks even that out
DIGEST_PASSAGES = 16_384


class Embedded(LazyArray):
    """The vectors of passages that haven't been embedded yet. Every read embeds its rows again."""

    def __init__(self, passages: Array, encoder: Encoder) -> None:
        self.passages = passages
        self.encoder = encoder
        self.shape = (len(passages), encoder.width)
        self.dtype = np.dtype(np.float32)
        self._shared_encoder = constant(encoder)

    def block(self, rows: Rows) -> Delayed:
        return task(_embed, self._shared_encoder, block(self.passages, rows))


def awaits_embedding(instances: Array) -> bool:
    return isinstance(_whole(instances), Embedded)


def embed_into_memory(instances: Array) -> np.ndarray:
    """For instances that await embedding."""
    if total_bytes(instances) > available_memory():
        size = format_bytes(total_bytes(instances))
        raise InputError(f"the passages' vectors take {size}, too much for memory; `ingest` them into a store")
    source = embed_resumably(instances, current_scratch())
    return _embed_now(source) if awaits_embedding(source) else np.asarray(source)


def embed_resumably(instances: Array, scratch: Scratch) -> Array:
    """Embed a few into memory, and many into the scratch space. Those that are cheap to make again go on waiting."""
    whole = _whole(instances)
    assert isinstance(whole, Embedded)
    encoder = whole.encoder
    encoder.prepare()  # here first, so that a model is fetched once and not by every worker
    record = to_record(encoder)
    check_on_workers(digest(record), f"can't run the encoder {encoder}", type(encoder).prepare, encoder)
    if len(instances) <= MOST_PASSAGES:
        return _embed_now(instances)
    is_text = whole.passages.dtype == TEXT
    if not (scratch.location and encoder.is_costly and is_text and whole is instances):
        return instances

    scratch.require(total_bytes(instances))
    stage = scratch.stage("embedding", record, *_digests(whole.passages))
    ranges, loads = stage.run(len(whole), _cut, whole.block, EMBEDDING)
    return Blocked.over(ranges, loads, encoder.width)


def _whole(instances: Array) -> Array:
    return _whole(instances.whole) if isinstance(instances, Subset) else instances


def _embed_now(instances: Array) -> np.ndarray:
    blocks = _cut(slice(0, len(instances)))
    vectors = np.empty(instances.shape, instances.dtype)
    results = compute_in_order((block(instances, rows) for rows in blocks), len(blocks), EMBEDDING)
    for rows, part in zip(blocks, results, strict=True):
        vectors[rows] = part
    return vectors


def _cut(rows: slice) -> list[slice]:
    return cut(rows, 1, per_thread=BLOCKS_PER_THREAD, least=FEWEST_PASSAGES, budget=MOST_PASSAGES)


def _digests(passages: Array) -> Iterator[str]:
    blocks = between(np.r_[np.arange(0, len(passages), DIGEST_PASSAGES), len(passages)])
    return compute_in_order((task(_digest, block(passages, rows)) for rows in blocks), len(blocks))


def _digest(passages: np.ndarray) -> str:
    return digest(passages.tolist())


def _embed(encoder: Encoder, passages: np.ndarray) -> np.ndarray:
    return encoder.embed(passages.tolist()) if len(passages) else np.empty((0, encoder.width), np.float32)

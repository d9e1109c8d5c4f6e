"""What the benchmarks share: made-up bags, clocks, and a gauge of memory."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil

import daskmiml as dm


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of all its processes together, if it was gauged
    printed: str


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def best_seconds(work, *arguments, repeats=3):
    return min(seconds(work, *arguments) for _ in range(repeats))


def python(*words, gauge=False, **options):
    """Run another interpreter. To `gauge` its memory slows it a little."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, words)], stdout=subprocess.PIPE, text=True, **options) as process:
        while gauge and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
        printed, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return Cost(time.perf_counter() - started, peak / 1e6, printed)


def command(*words, **options):
    return python("-m", "daskmiml", *words, **options)


def made_up_bags(n_bags, size, width, n_labels, n_labelled):
    """Each half of a bag lies round one topic's centre. One topic has no label."""
    rng = np.random.default_rng(1)
    topics = np.repeat(rng.integers(n_labels + 1, size=(n_bags, 2)), [size - size // 2, size // 2], axis=1)
    topics[: n_labels + 1, 0] = np.arange(n_labels + 1)[:n_bags]
    centres = rng.standard_normal((n_labels + 1, width), np.float32)
    x = centres[topics.ravel()] + rng.standard_normal((topics.size, width), np.float32)
    y = np.zeros((n_bags, n_labels + 1), bool)
    np.put_along_axis(y, topics, True, axis=1)
    return dm.Bags.from_arrays(x, np.arange(n_bags + 1) * size, y[:, :-1], np.arange(n_bags) < n_labelled)


def clustered_rows(clusters, width, seed):
    """A row near each cluster's centre, with noise. As embeddings do, the rows fill only a few of their dimensions."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, axes = fixed.standard_normal((1000, 24), np.float32), fixed.standard_normal((24, width), np.float32)
    spread = rng.standard_normal((len(clusters), 24), np.float32)
    return (centres[clusters] + spread) @ axes + rng.standard_normal((len(clusters), width), np.float32)

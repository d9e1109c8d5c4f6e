"""A few numbers for each bag, from which its copies can be told.

They are sums and maxima of whole numbers over its instances, so neither their order nor the blocks matter.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.kernels.scaling import Scaling

N_WAVES = 16  # each gives a cosine and a sine; with fewer, distinct bags would come close by chance
N_MARKERS = 24  # they estimate the share of instances that two bags have in common to about 0.1
WAVE_UNIT = 2.0**30  # of the sums: finer than float32, and 2**32 instances still fit in 63 bits
TILE_ROWS = 4096  # keeps the temporaries small beside a block

# The columns of a partial result.
CHECKSUM = 0
WAVES = slice(1, 1 + 2 * N_WAVES)
MARKERS = slice(WAVES.stop, WAVES.stop + N_MARKERS)


class Fingerprints(NamedTuple):
    sizes: np.ndarray
    checksums: np.ndarray  # equal for bags with the same instances
    waves: np.ndarray  # (n_bags, 2 * N_WAVES): the mean of random Fourier features, close for bags that are close
    markers: np.ndarray  # (n_bags, N_MARKERS): each names one instance, picked by its hash (MinHash)

    @classmethod
    def of(cls, partial: np.ndarray, sizes: np.ndarray) -> "Fingerprints":
        """From the partial results of whole bags."""
        return cls(
            sizes=sizes,
            checksums=partial[:, CHECKSUM].copy(),
            waves=(partial[:, WAVES] / WAVE_UNIT / sizes[:, None]).astype(np.float32),
            markers=partial[:, MARKERS].astype(np.uint32),  # a maximum's low bits are still uniform
        )

    @classmethod
    def joined(cls, parts: list["Fingerprints"]) -> "Fingerprints":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._fields})

    def take(self, rows: np.ndarray) -> "Fingerprints":
        return Fingerprints(**{name: values[rows] for name, values in self._asdict().items()})

    def sampling_variances(self) -> np.ndarray:
        """The squared distance by which `waves` would move, had the instances been drawn afresh. 0 for a single one."""
        spread = N_WAVES - np.einsum("ij,ij->i", self.waves, self.waves, dtype=float)  # since cos² + sin² = 1
        return np.where(self.sizes > 1, np.maximum(spread, 0) / np.maximum(self.sizes - 1, 1), 0)


def partial_fingerprints(x: np.ndarray, offsets: np.ndarray, standard: Scaling) -> np.ndarray:
    """A row of int64 for each bag, or part of one, that `offsets` cuts a block of instances into."""
    rng = np.random.default_rng(0)
    n_features = x.shape[1]
    # A standardised instance then has phases of about one radian.
    frequencies = (rng.normal(size=(n_features, N_WAVES)) / np.sqrt(n_features)).astype(np.float32)
    word_factors = _odd_numbers(rng, 2 * n_features)
    marker_factors = _odd_numbers(rng, N_MARKERS)

    columns = np.empty((len(x), MARKERS.stop), np.int64)
    for start in range(0, len(x), TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        phases = standard.apply(x[rows]) @ frequencies
        hashes = _hashes(x[rows], word_factors)
        columns[rows, CHECKSUM] = hashes.view(np.int64)
        columns[rows, WAVES] = np.hstack([np.cos(phases), np.sin(phases)]) * np.float32(WAVE_UNIT)
        columns[rows, MARKERS] = _mixed(hashes[:, None] * marker_factors).view(np.int64)
    sums = np.add.reduceat(columns[:, : MARKERS.start], offsets[:-1])
    maxima = np.maximum.reduceat(columns[:, MARKERS], offsets[:-1])
    return np.hstack([sums, maxima])


def merge_fingerprints(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of two parts of the same bags."""
    merged = first + second
    merged[:, MARKERS] = np.maximum(first[:, MARKERS], second[:, MARKERS])
    return merged


def row_hashes(x: np.ndarray) -> np.ndarray:
    """A uint64 for each row's values as float32, which is as much of them as every file format keeps."""
    word_factors = _odd_numbers(np.random.default_rng(0), x.shape[1])
    return _hashes(x.astype(np.float32, copy=False), word_factors)


def _odd_numbers(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _hashes(x: np.ndarray, word_factors: np.ndarray) -> np.ndarray:
    """Of each row's values."""
    values = np.add(x, 0, dtype=np.result_type(x.dtype, np.float32), order="C")  # which turns -0 into 0
    words = values.astype(np.float32 if values.itemsize == 4 else float, copy=False).view(np.uint32)
    return _mixed(np.einsum("ij,j->i", words, word_factors[: words.shape[1]]))


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, after which every bit depends on all the others."""
    numbers = (numbers ^ (numbers >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> 27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> 31)

"""The terms that go with each label, learned from unlabelled documents too.

A first model guesses the labels of many documents. Terms that are common where it sees a label then speak for that
label, though no labelled document may have them.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskmiml.components import component
from daskmiml.features.words import heaviest_terms

LEAST_PROBABILITY = 0.01  # smaller guesses would only make the counts dense
WEIGHT = 0.8  # in logits; half or twice as much did a little worse
LEAST_SPREAD = 1e-6


@component("term-associations")
class Associations(NamedTuple):
    coefficients: sp.csr_array  # (n_terms, n_labels), for which each label's sums have unit spread
    centres: np.ndarray  # of those sums

    @classmethod
    def fit(cls, rows: sp.csr_array, probabilities: np.ndarray) -> "Associations":
        """`rows` has the documents' weighted terms."""
        guesses = sp.csr_array(np.where(probabilities > LEAST_PROBABILITY, probabilities, 0))
        lifts = log_lifts(rows, guesses)
        lifts.data = np.maximum(lifts.data, 0) ** 2
        coefficients = heaviest_terms(lifts).T.tocsr()
        sums = (rows @ coefficients).toarray()
        spreads = np.maximum(sums.std(axis=0), LEAST_SPREAD)
        coefficients.data /= spreads[coefficients.indices]
        return cls(coefficients, sums.mean(axis=0) / spreads)

    def logits(self, rows: sp.csr_array) -> np.ndarray:
        """They level off, since a rare label's documents lie dozens of spreads out."""
        return np.float32(WEIGHT) * np.arcsinh((rows @ self.coefficients).toarray() - self.centres)

    def term_gains(self, row: sp.csr_array, label: int) -> np.ndarray:
        """What one document's terms add to a label's logit, shared out among them."""
        terms = row.toarray()[0] * self.coefficients[:, [label]].toarray()[:, 0]
        gain = self.logits(row)[0, label] - self.logits(0 * row)[0, label]
        return gain * terms / (terms.sum() or 1)


def log_lifts(rows: sp.csr_array, labels: sp.csr_array) -> sp.csr_array:
    """(n_labels, n_terms): the log of how many times as often as by chance the two are in one document.

    It is smoothed by one document, and stored only where they ever are.
    """
    has_term = sp.csr_array((np.ones_like(rows.data), rows.indices, rows.indptr), shape=rows.shape)
    lifts = labels.T.tocsr() @ has_term  # or SciPy would convert the larger of the two, and then the product
    frequencies = labels.sum(axis=0) / max(labels.shape[0], 1)
    by_chance = np.repeat(frequencies, np.diff(lifts.indptr)) * has_term.sum(axis=0)[lifts.indices]
    lifts.data = np.log((lifts.data + 1) / (by_chance + 1)).astype(np.float32)
    return lifts

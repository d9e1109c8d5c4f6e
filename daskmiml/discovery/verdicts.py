"""What a significant cluster is: drift, a theme of a known label, or a label of its own."""

import numpy as np

from daskmiml.discovery.comparison import Comparison
from daskmiml.discovery.shift import spreads_over_the_labels

THEME_PROBABILITY = 0.9  # of one known label, on average over the cluster
# Where known labels keep bringing new matter, most clusters are themes, so half-way evidence of one is enough.
RESTLESS_THEME_EVIDENCE = 0.52
LEAST_USUAL_ESTIMATE = 0.3  # a rare label's examples get low estimates, which mustn't make any row look like them
MOST_THEME_FREQUENCY = 0.6  # of the known label; lying in a commoner one says little
RUN_SHARE = 0.8  # of a cluster's rows are followed at once by another of them, where it has taken over the stream

WAVE_ROWS = 10  # so many rows on are compared with each row
WAVE_ERRORS = 4.0  # standard errors by which those must be more alike than chance; many, as every review tests it
MOST_FAMILIAR_NOVELTY = 0.7


def is_restless(comparison: Comparison) -> bool:
    """Whether the known labels' own rows change: they have had a theme, or they come in waves, as news does."""
    if any(comparison.is_theme):
        return True
    familiar = comparison.directions.vectors[comparison.is_free & (comparison.rows.novelty < MOST_FAMILIAR_NOVELTY)]
    if len(familiar) <= 2 * WAVE_ROWS:
        return False
    familiar = familiar - familiar.mean(axis=0)
    lags = range(1, WAVE_ROWS + 1)
    products = np.concatenate([np.einsum("ij,ij->i", familiar[:-lag], familiar[lag:]) for lag in lags])
    return bool(products.sum() > WAVE_ERRORS * np.linalg.norm(products))


def is_drift(comparison: Comparison, members: np.ndarray) -> bool:
    """Whether the cluster is just all the rows of some stretch, with the known labels as varied as ever."""
    positions = np.sort(comparison.rows.positions[members])
    takes_over = np.mean(np.diff(positions) == 1) >= RUN_SHARE
    reference = comparison.points[~comparison.is_stream]
    return takes_over and spreads_over_the_labels(comparison.points[members], reference, comparison.reference_labels)


def label_around(comparison: Comparison, members: np.ndarray, *, restless: bool) -> int | None:
    """The known label of which the cluster is a theme, if there is one."""
    reference = comparison.inputs.reference
    is_example = reference.labels == 1
    frequencies = is_example.sum(axis=0) / max(reference.is_labelled.sum(), 1)
    probabilities = comparison.rows.labels[members].mean(axis=0) * (frequencies < MOST_THEME_FREQUENCY)
    label = int(probabilities.argmax())
    if probabilities[label] >= THEME_PROBABILITY:
        return label
    if not restless or not is_example[:, label].any():
        return None
    # A label that is hard to predict never gets a high probability, so its own examples are a second measure.
    usual = max(reference.estimates[is_example[:, label], label].mean(), LEAST_USUAL_ESTIMATE)
    likeness = comparison.rows.estimates[members, label].mean() / usual
    return label if (probabilities[label] + likeness) / 2 >= RESTLESS_THEME_EVIDENCE else None

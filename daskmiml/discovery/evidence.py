"""Tests of whether stream rows outnumber reference rows somewhere, by more than chance and drift explain."""

import numpy as np
from scipy.special import bdtrc, chdtrc

from daskmiml.discovery.smoother import Smoother

SHIFT_PRIOR_VARIANCE = 1.0  # how far a known label's weight is expected to move; lower trusts the training's mix more
LEAST_SHIFT_WEIGHT = 0.1  # the linear weights can fall below zero, and every reference row must still count
DRIFT_ERRORS = 4.5  # standard errors by which a share must move; many, as every review tests every label
DRIFT_FACTOR = 1.3  # by which it must move too, since a long window makes even a trifling change sure
MATCHED_AXES = 10  # of the estimates, left out of the two-sample test; more would take some of its power too
LEAST_AXIS_LENGTH = 1e-3  # an axis along which the estimates don't vary mustn't be stretched to unit length
LEAST_VARIANCE_SHARE = 1e-6  # below it, the statistic's variance is rounding error
CROWDING_EXCESS = 4  # rows over the expected number; landmarks with fewer are spared the binomial tail
NEAREST_FAMILIAR = 10  # reference rows, whose mean is where a rare cluster's gap begins
CORE_SHARE = 0.9  # of a rare cluster's rows lie within its width
TINY = 1e-9  # keeps a system solvable and a divisor positive


def shift_weights(labels: np.ndarray, estimates: np.ndarray, stream_estimates: np.ndarray) -> np.ndarray:
    """Weights, of mean 1, under which the reference has the stream's mix of known labels.

    They are linear in a row's true labels and match the means of the estimated ones, so the estimator's errors
    cancel (black-box shift estimation).
    """
    n_reference = len(labels)
    centred_labels = labels - labels.mean(axis=0)
    centred_estimates = estimates - estimates.mean(axis=0)
    response = centred_estimates.T @ centred_labels / n_reference
    covariance = centred_estimates.T @ centred_estimates / n_reference
    noise = covariance * (1 / n_reference + 1 / len(stream_estimates))
    system = SHIFT_PRIOR_VARIANCE * response @ response.T + noise + TINY * np.eye(len(noise))
    change = stream_estimates.mean(axis=0) - estimates.mean(axis=0)
    shift = SHIFT_PRIOR_VARIANCE * response.T @ np.linalg.solve(system, change)
    weights = np.maximum(1 + centred_labels @ shift, LEAST_SHIFT_WEIGHT)
    return weights / weights.mean()


def drift_factors(labels: np.ndarray, estimates: np.ndarray, stream_estimates: np.ndarray) -> np.ndarray:
    """Each label's share of the stream over its share of the reference; 1 where the change is small or unsure."""
    if len(stream_estimates) < 2:
        return np.ones(labels.shape[1])
    stream_shares = shift_weights(labels, estimates, stream_estimates) @ labels / len(labels)
    factors = stream_shares / np.maximum(labels.mean(axis=0), TINY)
    change = stream_estimates.mean(axis=0) - estimates.mean(axis=0)
    variance = estimates.var(axis=0) / len(estimates) + stream_estimates.var(axis=0) / len(stream_estimates)
    is_sure = np.abs(change) > DRIFT_ERRORS * np.sqrt(variance)
    is_large = (factors > DRIFT_FACTOR) | (factors < 1 / DRIFT_FACTOR)
    return np.where(is_sure & is_large & labels.any(axis=0), factors, 1.0)


def two_sample_p_value(smoother: Smoother, contrast: np.ndarray, estimates: np.ndarray) -> float:
    """A kernel two-sample test. `contrast` sums to 0: it is positive on one sample's rows.

    The statistic is how well the other rows predict each row's side. Without a difference it is a sum of
    chi-squares, which one chi-square with the same three moments stands for. What the `estimates` of the known
    labels explain is left out: the samples were matched there, so it could add only noise.
    """
    terms = _without_main_axes(smoother.basis, estimates) * contrast.astype(np.float32)[:, None]
    own_products = np.einsum("ij,ij->i", terms, terms, dtype=float)
    statistic = np.sum(terms.sum(axis=0, dtype=float) ** 2) - own_products.sum()

    gram = (terms.T @ terms).astype(float)
    trace_of_square = np.sum(gram**2)
    variance = 2 * (trace_of_square - own_products @ own_products)
    if variance <= LEAST_VARIANCE_SHARE * trace_of_square:
        return 1.0
    trace_of_cube = np.sum(gram @ gram * gram)
    degrees_of_freedom = trace_of_square**3 / trace_of_cube**2
    z_score = statistic / np.sqrt(variance)
    chi_square = degrees_of_freedom + z_score * np.sqrt(2 * degrees_of_freedom)
    return float(chdtrc(degrees_of_freedom, max(chi_square, 0)))


def crowding_p_value(nearest_landmarks: np.ndarray, usual_counts: np.ndarray) -> float:
    """The least p-value of any landmark's rows beside its usual count. It is cheap, and only a hint."""
    counts = np.bincount(nearest_landmarks, minlength=len(usual_counts))
    totals = counts.copy()
    totals[: len(usual_counts)] += usual_counts
    share = len(nearest_landmarks) / totals.sum()
    is_crowded = counts > share * totals + CROWDING_EXCESS
    p_values = bdtrc(counts[is_crowded] - 1, totals[is_crowded], share)
    return float(p_values.min(initial=1))


def excess_p_value(n_stream: int, reference_weights: np.ndarray, odds: float) -> float:
    """Of this many stream rows beside so few reference rows, where `odds` come for each unit of weight."""
    if n_stream == 0:
        return 1.0
    n_reference = len(reference_weights)
    mean_weight = (reference_weights.sum() + 1) / (n_reference + 1)  # 1 where there are no rows
    row_odds = odds * mean_weight
    return float(bdtrc(n_stream - 1, n_stream + n_reference, row_odds / (1 + row_odds)))


def gap_p_value(cluster: np.ndarray, reference: np.ndarray, tested: np.ndarray, weights: np.ndarray) -> float:
    """Of so many tested points round a cluster's centre, beside so few half-way from there to the reference.

    The tail of a familiar kind of row thins out, so it has at least as many half-way, in a slab of the same size.
    `weights` says how many points each tested one stands for.
    """
    centre = cluster.mean(axis=0)
    nearest = np.argsort(np.sum((reference - centre) ** 2, axis=1))[:NEAREST_FAMILIAR]
    axis = reference[nearest].mean(axis=0) - centre
    squared_length = float(axis @ axis) + TINY
    squared_width = np.quantile(np.sum((cluster - centre) ** 2, axis=1), CORE_SHARE)
    along = (tested - centre) @ axis / squared_length  # 0 at the centre, and 1 at the reference
    is_in_line = np.sum((tested - centre) ** 2, axis=1) - along**2 * squared_length <= squared_width
    n_core = np.count_nonzero(is_in_line & (np.abs(along) < 0.25))
    n_half_way = round(weights[is_in_line & (np.abs(along - 0.5) <= 0.25)].sum())
    return float(bdtrc(n_core - 1, n_core + n_half_way, 0.5)) if n_core else 1.0


def _without_main_axes(basis: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """The basis less its projection on the principal components of the estimates."""
    centred = estimates - estimates.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors
    components = centred @ axes[:, -MATCHED_AXES:]
    components /= np.maximum(np.linalg.norm(components, axis=0), LEAST_AXIS_LENGTH)
    return basis - components @ (components.T @ basis)

"""Learn the labels that came with true examples, by kernel ridge regression.

It has no intercept, so a row far from all the labelled ones gets estimates near 0. That is how a stream tells that
its known labels don't account for a row.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.discovery.features import FeatureMap, fit_feature_map
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.settings import FeatureSettings
from daskmiml.discovery.smoother import Design, Smoother
from daskmiml.kernels.offsets import first_places
from daskmiml.runtime.tasks import compute, constant, task
from daskmiml.scoring.calibration import Calibration, calibrate
from daskmiml.scoring.validation import choose_best

FEWEST_COSINE_FEATURES = 8  # with fewer, a direction alone would hide too much
FEWEST_EMBEDDING_FEATURES = 128  # with so many, a row's length says little of its topic, and only blurs its novelty
SHARP_KERNEL = 3.5  # for many small classes; the usual kernel is all but linear in wide data
TRIAL_ROWS = 1500  # more compare the settings more surely, but each is fitted on them all
STRENGTH = 0.5  # of the ridge penalty; a stronger one gives steadier estimates, nearer 0
MOST_FILLED_SHARE = 0.2  # a label that is unknown for more of the rows is fitted on the others alone
CALIBRATION_CELLS = 1_000_000  # rows times labels; more would cost memory, and change nothing


class RidgeFit(NamedTuple):
    weights: np.ndarray  # (n_features, n_labels)
    estimates: np.ndarray  # each made without that row


class KnownFit(NamedTuple):
    map: FeatureMap
    features: np.ndarray
    labels: np.ndarray  # as they were learned, with the sure negatives
    ridge: RidgeFit


def choose_features(reference: Rows, settings: FeatureSettings, seed: int, *, chooses_kernel: bool) -> FeatureSettings:
    """The settings in which the known labels are easiest to learn, since new ones are likely to be like them."""
    labelled = np.random.default_rng(seed).permutation(np.flatnonzero(reference.is_labelled))
    sample = reference.take(labelled[:TRIAL_ROWS])
    shared_sample = constant(sample)
    held_out: dict[FeatureSettings, np.ndarray] = {}

    def best_of(default: FeatureSettings, *others: FeatureSettings) -> FeatureSettings:
        if not others:
            return default
        untried = [each for each in (default, *others) if each not in held_out]
        trials = compute([task(_held_out_estimates, shared_sample, each, seed) for each in untried])
        held_out.update(zip(untried, trials, strict=True))
        return choose_best(sample.labels, {each: held_out[each] for each in (default, *others)}, default)

    can_pool = chooses_kernel and settings.pooled
    if can_pool:
        settings = settings._replace(pooled=False)
    if settings.scaling == "auto":
        settings = best_of(*(settings._replace(scaling=name) for name in _scalings(reference.bags.n_features)))
    if chooses_kernel and settings.n_landmarks:
        settings = best_of(settings, settings._replace(sharpness=SHARP_KERNEL))
    return best_of(settings, settings._replace(pooled=True)) if can_pool else settings


def fit_known(rows: Rows, settings: FeatureSettings, seed: int) -> KnownFit:
    feature_map, points = fit_feature_map(rows.bags, settings, seed)
    design = feature_map.design(points)
    labels = with_sure_negatives(rows.labels, points)
    ridge = fit_ridge(design, labels, has_intercept=settings.n_landmarks == 0)
    return KnownFit(map=feature_map, features=design.features, labels=labels, ridge=ridge)


def fit_ridge(design: Design, targets: np.ndarray, *, has_intercept: bool) -> RidgeFit:
    """`targets` is NaN where unknown. Labels that are known for the same rows share one factorisation."""
    is_known = ~np.isnan(targets)
    has_any = is_known.any(axis=1)
    is_mostly_known = is_known.sum(axis=0) >= (1 - MOST_FILLED_SHARE) * has_any.sum()
    is_used = np.where(is_mostly_known, has_any[:, None], is_known)
    means = np.nansum(targets, axis=0) / np.maximum(is_known.sum(axis=0), 1)
    filled = np.where(is_known, targets, means).astype(np.float32)

    weights = np.zeros((design.features.shape[1], targets.shape[1]), np.float32)
    estimates = np.zeros(targets.shape, np.float32)
    first_alike = first_places(np.array([np.packbits(column).tobytes() for column in is_used.T], object))
    for first in np.unique(first_alike[is_used.any(axis=0)]):
        columns = np.flatnonzero(first_alike == first)
        cells = np.ix_(is_used[:, first], columns)
        smoother = Smoother(design.take(is_used[:, first]), STRENGTH, has_intercept=has_intercept)
        weights[:, columns] = smoother.weights(filled[cells])
        estimates[:, columns] = design.features @ weights[:, columns]
        estimates[cells] = smoother.held_out(filled[cells])
    return RidgeFit(weights=weights, estimates=estimates)


def with_sure_negatives(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A label may be taught by its examples alone, so unchecked rows that are clearly unlike them count as lacking it.

    Those are less like the examples than any example is, and nearer to the usual row than to the examples.
    """
    is_unchecked = np.isnan(labels) & ~np.isnan(labels).all(axis=1, keepdims=True)
    is_mostly_unchecked = is_unchecked.sum(axis=0) > (~np.isnan(labels)).sum(axis=0)
    labels = labels.copy()
    centred = points - points.mean(axis=0)
    for label in np.flatnonzero(is_mostly_unchecked & (labels == 1).any(axis=0)):
        is_example = labels[:, label] == 1
        likeness = centred @ centred[is_example].mean(axis=0)
        half_way = (np.median(likeness[is_unchecked[:, label]]) + likeness[is_example].mean()) / 2
        limit = min(half_way, likeness[is_example].min())
        labels[is_unchecked[:, label] & (likeness < limit), label] = 0
    return labels


def calibration_of(labels: np.ndarray, estimates: np.ndarray) -> Calibration:
    is_known = ~np.isnan(labels)
    counts = np.nansum(labels, axis=0)
    frequencies = (counts / np.maximum(is_known.sum(axis=0), 1)).astype(np.float32)
    rows = np.flatnonzero(is_known.any(axis=1))[: CALIBRATION_CELLS // labels.shape[1] + 1]
    return calibrate(labels[rows], estimates[rows], frequencies, counts=counts)


def _scalings(n_features: int) -> list[str]:
    """The first stands unless it is clearly beaten."""
    if n_features < FEWEST_COSINE_FEATURES:
        return ["standard"]
    if n_features < FEWEST_EMBEDDING_FEATURES:
        return ["standard", "standard-cosine", "root-cosine"]
    return ["standard-cosine", "root-cosine"]


def _held_out_estimates(rows: Rows, settings: FeatureSettings, seed: int) -> np.ndarray:
    return fit_known(rows, settings, seed).ridge.estimates

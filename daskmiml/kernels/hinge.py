"""MuPND's linear classifier: hinge loss plus pairwise ranking loss (its equations 3 to 6).

For one label with signs y and scores f = X w, beside the other labels' signs yⱼ and fixed scores fⱼ:

    Σⱼ Σₖ [1 - (y - yⱼ)(f - fⱼ)]₊  +  λ₁ Σₖ [1 - y f]₊  +  λ₂/2 |w|²

A row's loss is convex and piecewise linear in its score, so dual coordinate ascent needs one variable a row and
takes exact steps. A sign that is NaN is unknown, and drops the terms that it is in.
"""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.kernels.jit import plain, summing_kernel


class Penalties(NamedTuple):
    hinge: Any  # λ₁, for all rows or for each
    weights: float  # λ₂
    assignments: float  # λ₃


def fit_weights(
    x: np.ndarray, signs: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, penalties: Penalties,
    tolerance: float = 0.02, epochs: int = 40,
) -> np.ndarray:  # fmt: skip
    """Equation 3, or 6 where `signs` lie between -1 and 1. It stops when no score moves by `tolerance`."""
    arrays = (plain(a.astype(np.float32, copy=False)) for a in (x, signs, other_signs, other_scores))
    return _ascend(*arrays, np.full(len(x), penalties.hinge, float), float(penalties.weights), float(tolerance), epochs)


def fit_assignments(
    scores: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, penalties: Penalties
) -> np.ndarray:
    """Equation 5: each row's p in [0, 1], by bisection on the slope of its convex loss."""
    gaps = np.where(np.isnan(other_signs), 0, scores[:, None] - other_scores)
    margins = 1 + (1 + np.nan_to_num(other_signs)) * gaps
    p, stride = np.full(len(scores), 0.5), 0.25
    for _ in range(14):
        slopes = -2 * (gaps * (margins > 2 * p[:, None] * gaps)).sum(axis=1)
        slopes += penalties.assignments * p - 2 * penalties.hinge * scores * ((2 * p - 1) * scores < 1)
        p -= stride * np.sign(slopes)
        stride /= 2
    return p


def fit_latent(
    x: np.ndarray, assigned: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, penalties: Penalties,
    rounds: int = 3,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Equation 4: a new label's weights and assignments, improved in turns from a first guess at the latter."""
    for _ in range(rounds):
        weights = fit_weights(x, 2 * assigned - 1, other_signs, other_scores, penalties)
        assigned = fit_assignments(x @ weights, other_signs, other_scores, penalties)
    return weights, assigned


@summing_kernel
def _ascend(
    x: np.ndarray, signs: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, hinge: np.ndarray,
    strength: float, tolerance: float, epochs: int,
) -> np.ndarray:  # fmt: skip
    n, n_others = other_signs.shape
    # Each term bends the row's loss at one score. `steepest` is minus the slope to the left of every bend.
    starts, steepest = np.zeros(n + 1, np.int64), np.zeros(n)
    bends, turns = np.empty(n * (n_others + 1), np.float32), np.empty(n * (n_others + 1), np.float32)
    for row in range(n):
        end = starts[row]
        for other in range(n_others + 1):
            ranking = other < n_others
            factor = signs[row] - other_signs[row, other] if ranking else signs[row]
            if not abs(factor) > 1e-3:
                continue
            bend = (other_scores[row, other] if ranking else 0.0) + 1 / factor
            turn = abs(factor) * (1.0 if ranking else hinge[row])
            steepest[row] += turn * (factor > 0)
            place = end
            while place > starts[row] and bends[place - 1] > bend:
                bends[place], turns[place] = bends[place - 1], turns[place - 1]
                place -= 1
            bends[place], turns[place] = bend, turn
            end += 1
        starts[row + 1] = end

    w, duals, reach = np.zeros(x.shape[1], np.float32), np.zeros(n), np.zeros(n)
    for row in range(n):
        reach[row] = max(np.dot(x[row], x[row]) / strength, 1e-12)
    np.random.seed(0)  # noqa: NPY002  (Numba keeps a generator for each thread)
    active = np.arange(n)
    n_active = n
    for epoch in range(epochs):
        np.random.shuffle(active[:n_active])  # noqa: NPY002
        largest, kept = 0.0, 0
        for place in range(n_active):
            row = active[place]
            score = np.float32(0)
            for column in range(len(w)):
                score += x[row, column] * w[column]
            without, dual = score - reach[row] * duals[row], steepest[row]
            pull = dual
            for term in range(starts[row], starts[row + 1]):
                at_bend = (bends[term] - without) / reach[row]
                if dual <= at_bend:
                    break
                pull -= turns[term]
                dual = max(at_bend, pull)
            change = dual - duals[row]
            if abs(change) > 1e-9:
                duals[row], step = dual, np.float32(change / strength)
                for column in range(len(w)):
                    w[column] += step * x[row, column]
                largest = max(largest, abs(change) * reach[row])
                active[place], active[kept] = active[kept], row
                kept += 1
        if largest < tolerance and n_active == n:
            break
        # Most rows rest far from a bend, so only every fourth pass visits them all.
        n_active = n if epoch % 4 == 3 or largest < tolerance else kept
    return w

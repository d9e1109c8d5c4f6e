"""MuPND's linear classifier: hinge loss plus pairwise ranking loss (its equations 3 to 6).

For one label with signs y and scores f = X w, beside the other labels' signs yⱼ and fixed scores fⱼ:

    Σⱼ Σₖ [1 - (y - yⱼ)(f - fⱼ)]₊  +  λ₁ Σₖ [1 - y f]₊  +  λ₂/2 |w|²

A row's loss is convex and piecewise linear in its score, so dual coordinate ascent needs one variable a row and
takes exact steps. A sign that is NaN is unknown, and drops the terms that it is in.
"""

from typing import Any, NamedTuple

import numpy as np

from daskmiml.kernels.jit import plain, summing_kernel

# Each of these four trades the precision of a fit for its time.
TOLERANCE = 0.02  # on the scores, beside a margin of 1
MOST_EPOCHS = 40
BISECTIONS = 14  # they leave an assignment within 2⁻¹⁵ of its best
LATENT_ROUNDS = 3

FULL_PASS_EVERY = 4  # epochs: most rows rest far from a bend, so the passes between visit only those that moved
LEAST_FACTOR = 1e-3  # a term with a smaller one is as good as constant, and its bend is far away
LEAST_REACH = 1e-12  # a row of zeros would divide by zero
LEAST_CHANGE = 1e-9  # of a dual variable: less is taken for rounding, and the row rests


class Penalties(NamedTuple):
    hinge: Any  # λ₁, for all rows or for each
    weights: float  # λ₂
    assignments: float  # λ₃


class LatentFit(NamedTuple):
    weights: np.ndarray  # (n_features,)
    assignments: np.ndarray  # (n_rows,), from 0 to 1


class RowLosses(NamedTuple):
    """Each row's loss as a piecewise linear function of its score. Each term of the loss bends it at one score."""

    starts: np.ndarray  # (n_rows + 1,): where each row's terms start in the next two
    bends: np.ndarray  # the scores at which the slope changes, ascending within a row
    turns: np.ndarray  # how much the slope rises at each
    steepest: np.ndarray  # (n_rows,): minus the slope to the left of every bend


def fit_weights(
    x: np.ndarray,
    signs: np.ndarray,
    other_signs: np.ndarray,
    other_scores: np.ndarray,
    penalties: Penalties,
    tolerance: float = TOLERANCE,
    epochs: int = MOST_EPOCHS,
) -> np.ndarray:
    """Equation 3, or 6 where `signs` lie between -1 and 1. It stops when no score moves by `tolerance`.

    `x` is (n_rows, n_features), `signs` is (n_rows,), and the other labels' arrays are (n_rows, n_others).
    """
    hinge = np.full(len(x), penalties.hinge, float)
    losses = _row_losses(_float32(signs), _float32(other_signs), _float32(other_scores), hinge)
    return _ascend(_float32(x), losses, float(penalties.weights), float(tolerance), epochs)


def fit_assignments(
    scores: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, penalties: Penalties
) -> np.ndarray:
    """Equation 5: each row's p in [0, 1], by bisection on the slope of its convex loss. Its sign is 2p - 1."""
    gaps = np.where(np.isnan(other_signs), 0, scores[:, None] - other_scores)
    margins = 1 + (1 + np.nan_to_num(other_signs)) * gaps  # the ranking terms at p = 0
    p = np.full(len(scores), 0.5)
    stride = 0.25
    for _ in range(BISECTIONS):
        ranking_is_active = margins > 2 * p[:, None] * gaps
        hinge_is_active = (2 * p - 1) * scores < 1
        slopes = -2 * (gaps * ranking_is_active).sum(axis=1)
        slopes += penalties.assignments * p - 2 * penalties.hinge * scores * hinge_is_active
        p -= stride * np.sign(slopes)
        stride /= 2
    return p


def fit_latent(
    x: np.ndarray,
    assigned: np.ndarray,
    other_signs: np.ndarray,
    other_scores: np.ndarray,
    penalties: Penalties,
    rounds: int = LATENT_ROUNDS,
) -> LatentFit:
    """Equation 4: a new label's weights and assignments, improved in turns from a first guess at the latter."""
    for _ in range(rounds):
        weights = fit_weights(x, 2 * assigned - 1, other_signs, other_scores, penalties)
        assigned = fit_assignments(x @ weights, other_signs, other_scores, penalties)
    return LatentFit(weights=weights, assignments=assigned)


def _float32(array: np.ndarray) -> np.ndarray:
    return plain(array.astype(np.float32, copy=False))


@summing_kernel
def _row_losses(signs: np.ndarray, other_signs: np.ndarray, other_scores: np.ndarray, hinge: np.ndarray) -> RowLosses:
    """A row has a ranking term for each other label, and then its hinge term."""
    n_rows, n_others = other_signs.shape
    starts = np.zeros(n_rows + 1, np.int64)
    bends = np.empty(n_rows * (n_others + 1), np.float32)
    turns = np.empty(n_rows * (n_others + 1), np.float32)
    steepest = np.zeros(n_rows)
    for row in range(n_rows):
        end = starts[row]
        for other in range(n_others + 1):
            is_ranking = other < n_others
            factor = signs[row] - other_signs[row, other] if is_ranking else signs[row]
            if not abs(factor) > LEAST_FACTOR:  # written so that NaN is skipped too
                continue
            bend = (other_scores[row, other] if is_ranking else 0.0) + 1 / factor
            turn = abs(factor) * (1.0 if is_ranking else hinge[row])
            steepest[row] += turn * (factor > 0)

            # Insert it in order.
            place = end
            while place > starts[row] and bends[place - 1] > bend:
                bends[place] = bends[place - 1]
                turns[place] = turns[place - 1]
                place -= 1
            bends[place] = bend
            turns[place] = turn
            end += 1
        starts[row + 1] = end
    return RowLosses(starts=starts, bends=bends, turns=turns, steepest=steepest)


@summing_kernel
def _ascend(x: np.ndarray, losses: RowLosses, strength: float, tolerance: float, epochs: int) -> np.ndarray:
    """The weights, (n_features,), by dual coordinate ascent. They are always `duals @ x / strength`."""
    starts = losses.starts
    bends = losses.bends
    turns = losses.turns
    steepest = losses.steepest
    n_rows = len(x)
    w = np.zeros(x.shape[1], np.float32)
    duals = np.zeros(n_rows)
    reach = np.zeros(n_rows)  # how far a row's score moves with each unit of its dual
    for row in range(n_rows):
        reach[row] = max(np.dot(x[row], x[row]) / strength, LEAST_REACH)
    np.random.seed(0)  # noqa: NPY002  (Numba keeps a generator for each thread)
    active = np.arange(n_rows)
    n_active = n_rows
    for epoch in range(epochs):
        np.random.shuffle(active[:n_active])  # noqa: NPY002
        largest_move = 0.0
        n_moved = 0
        for place in range(n_active):
            row = active[place]
            score = np.float32(0)
            for column in range(len(w)):
                score += x[row, column] * w[column]

            # The best dual is minus the loss's slope at the score that it gives. Look for it from the left.
            score_without_row = score - reach[row] * duals[row]
            dual = steepest[row]
            minus_slope = dual
            for term in range(starts[row], starts[row + 1]):
                dual_at_bend = (bends[term] - score_without_row) / reach[row]
                if dual <= dual_at_bend:
                    break
                minus_slope -= turns[term]
                dual = max(dual_at_bend, minus_slope)

            change = dual - duals[row]
            if abs(change) > LEAST_CHANGE:
                duals[row] = dual
                step = np.float32(change / strength)
                for column in range(len(w)):
                    w[column] += step * x[row, column]
                largest_move = max(largest_move, abs(change) * reach[row])
                # The rows that moved gather at the front, for the next pass.
                active[place] = active[n_moved]
                active[n_moved] = row
                n_moved += 1

        has_settled = largest_move < tolerance
        if has_settled and n_active == n_rows:
            break
        full_pass_is_due = (epoch + 1) % FULL_PASS_EVERY == 0
        n_active = n_rows if has_settled or full_pass_is_due else n_moved
    return w

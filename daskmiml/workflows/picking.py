"""From a few thousand unlabelled candidates, pick some at random and then those that teach the most.

The second kind are first the likeliest bags for labels that no bag has yet. The rest are picked one by one, each to
take away the most of a ridge model's variance over the uncertain candidates. So they are typical of what the model
doesn't know, and unlike each other and the labelled bags. Uncertainty alone did no better than chance.
"""

from typing import NamedTuple

import numpy as np

from daskmiml.data.grouping import find_groups
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.features.likeness import likeness_of, nearest_wording
from daskmiml.kernels.scaling import shortened
from daskmiml.kernels.variance import Posterior
from daskmiml.workflows.guide import N_LANDMARKS

SAME_WORDING = 0.8  # a cosine of terms. One changed word in twenty stays above it, and the same topic far below.
ALIKE = 0.99  # a cosine of features, which noise of a twentieth of the instances' spread stays above
UNCERTAIN_SHARE = 0.6  # of the candidates. With half as many the picks are too odd to teach about the usual bags.
MOST_UNCERTAIN = 1500  # the work is quadratic in these, and they stand well enough for the rest
CHOICES_FOR_EACH = 2  # uncertain candidates for each pick, at least
MOST_OBSERVED = 1000  # of the labelled bags. With more, the model's uncertainty says where they are.
NOISE = 0.4  # of a label, beside a kernel of about 1. A third of it, or five times as much, picked worse.
TINY = 1e-9
RARITY_CUSHION = 3  # expected bags; a label with fewer among the candidates counts as no rarer
UNSEEN_SHARE = 0.25  # of the picks, at most
LEAST_CHANCE = 0.1  # that a bag has an unseen label, for it to be worth asking


class Beliefs(NamedTuple):
    probabilities: np.ndarray  # (n_candidates, n_labels)
    labels: Labels  # that the model learned from


class Picker:
    """*Places* are among the `candidates`, which are rows of the workspace: a pool in random order, then any leads.

    The workspace's other bags are *known*: labelled, or picked already.
    """

    def __init__(self, workspace: Workspace, candidates: np.ndarray, rng: np.random.Generator) -> None:
        n_bags = len(workspace.bags)
        known = np.setdiff1d(np.arange(n_bags), candidates)
        likeness = likeness_of(workspace, np.r_[candidates, rng.permutation(known)[:MOST_OBSERVED]], N_LANDMARKS)
        families = find_groups(workspace, np.ones(n_bags, bool)).copies
        self.places: list[int] = []
        self._features, self._observed = np.split(likeness.features, [len(candidates)])
        self._directions = shortened(self._features)
        self._wording = None if likeness.wording is None else likeness.wording[: len(candidates)]
        self._families = families[candidates]
        # A copy is never picked. A bag that is only alike may be of a tight cluster, so it is picked last.
        self._is_copy = np.isin(self._families, families[known])
        self._is_alike = np.zeros(len(candidates), bool)
        if self._wording is not None:
            self._is_copy |= nearest_wording(workspace, self._wording, known) >= SAME_WORDING

    def pick_at_random(self, count: int, n_drawn: int) -> None:
        """From the first `n_drawn` candidates. It comes before any other pick, so that no model has a say."""
        drawn = np.arange(n_drawn)
        for _ in range(count):
            allowed = self._allowed(drawn)
            if not allowed.any():
                return
            self._take(int(allowed.argmax()))

    def pick_instructive(self, count: int, beliefs: Beliefs | None) -> None:
        n_wanted = len(self.places) + count
        self._is_alike |= (self._directions @ shortened(self._observed).T >= ALIKE).any(axis=1)
        if beliefs is None:
            uncertainties = np.ones(len(self._features))
        else:
            self._cover_unseen_labels(round(UNSEEN_SHARE * count), beliefs)
            uncertainties = _uncertainties(beliefs)
        # Copies may use up a shortlist.
        while len(self.places) < n_wanted and not self._is_copy.all():
            shortlist = self._shortlist(n_wanted - len(self.places), uncertainties)
            self._reduce_variance(n_wanted - len(self.places), shortlist, uncertainties[shortlist])

    def _cover_unseen_labels(self, most: int, beliefs: Beliefs) -> None:
        """Each label gets one try in a round."""
        chances = beliefs.probabilities[:, beliefs.labels.counts() == 0]
        for _ in range(min(most, chances.shape[1])):
            best_chances = chances.max(axis=1) * ~(self._is_copy | self._is_alike)
            place = int(best_chances.argmax())
            if best_chances[place] < LEAST_CHANCE:
                return
            self._take(place)
            chances[:, chances[place].argmax()] = 0

    def _shortlist(self, count: int, uncertainties: np.ndarray) -> np.ndarray:
        """A random sample of the more uncertain candidates."""
        places = np.flatnonzero(~self._is_copy)
        least = CHOICES_FOR_EACH * count
        lowest_kept = np.sort(uncertainties[places])[::-1][: max(int(UNCERTAIN_SHARE * len(places)), least)][-1]
        return places[uncertainties[places] >= lowest_kept][: max(MOST_UNCERTAIN, least)]

    def _reduce_variance(self, count: int, shortlist: np.ndarray, uncertainties: np.ndarray) -> None:
        observed = np.vstack([self._observed, self._features[self.places]])
        posterior = Posterior(self._features[shortlist], observed, uncertainties**2, NOISE)
        for _ in range(count):
            allowed = self._allowed(shortlist)
            if not allowed.any():
                return
            best = int(np.where(allowed, posterior.gains(), -np.inf).argmax())
            posterior.observe(best)
            self._take(int(shortlist[best]))

    def _allowed(self, places: np.ndarray) -> np.ndarray:
        is_open = ~self._is_copy[places]
        is_novel = is_open & ~self._is_alike[places]
        return is_novel if is_novel.any() else is_open

    def _take(self, place: int) -> None:
        self.places.append(place)
        self._is_copy |= self._families == self._families[place]
        self._is_alike |= self._directions @ self._directions[place] >= ALIKE
        if self._wording is not None:
            self._is_copy |= self._wording @ self._wording[place] >= SAME_WORDING


def _uncertainties(beliefs: Beliefs) -> np.ndarray:
    """What is at stake in each label's ranking of the bags, and as much again for each bag's ranking of the labels."""
    probabilities = beliefs.probabilities
    variances = probabilities * (1 - probabilities)
    # Each bag of a rare label counts for more, and so does each label of a bag that has few.
    for_labels = variances @ (1 / np.sqrt(probabilities.sum(axis=0) + RARITY_CUSHION))
    # Where bags often have no label, one that seems to have none is no puzzle.
    n_carriers = np.count_nonzero(np.diff(beliefs.labels.positive.indptr))
    odds_of_none = (beliefs.labels.labelled.sum() - n_carriers) / max(n_carriers, 1)
    for_bags = variances.sum(axis=1) / (probabilities.sum(axis=1) + odds_of_none + TINY)
    return for_labels / (for_labels.mean() + TINY) + for_bags / (for_bags.mean() + TINY) + TINY

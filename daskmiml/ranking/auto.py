"""AutoMIML: a blend of ridge heads on landmark bag embeddings, an instance readout and the walk."""

from collections import Counter
from typing import Any

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.corpus import Corpus
from daskmiml.data.labels import Labels
from daskmiml.embedding.ensemble import Ensemble, Member, add_weighted, finish_scores
from daskmiml.errors import InputError, check_count
from daskmiml.graph.walker import Walker
from daskmiml.ranking import members
from daskmiml.ranking.base import Ranker
from daskmiml.runtime.arrays import Array, Mapped
from daskmiml.runtime.resources import require_memory
from daskmiml.scoring.blending import blend
from daskmiml.scoring.calibration import calibrate

MOST_MEMBERS = 7
WALK_PRICE = 0.01  # the share of the held-out error that the walk must remove: it makes a model as large as its corpus
WALK_WORK = 6e10  # instances² × (features + 50), past which the walk isn't tried
WALK_CELLS = 2e6  # instances × labels, likewise


class AutoMIML(Ranker):
    """The most accurate ranker. It needs no tuning, and its cost is linear in the corpus.

    It embeds the bags in several ways, fits kernel ridge regression on each embedding, learns which instances
    carry each label, and blends these with the Markov walk by their errors on held-out bags.

    Parameters
    ----------
    n_landmarks : int
        The instances whose affinities make up an embedding.
    walk : "auto", True or False
        "auto" tries the walk on small corpora only, and keeps it if it clearly helps. True tries it at any size.
    random_state : int, RandomState or None

    Attributes
    ----------
    scores_ : (n_bags, n_labels), for the bags given to `fit`
    label_names_ : list of str
    members_ : dict
        What it chose: each member's name and weight, the heaviest first.

    Examples
    --------
    >>> from daskmiml.data.digits import digit_bags
    >>> bags = digit_bags()
    >>> model = AutoMIML().fit(bags[:300])
    >>> model.score(bags[300:]) > 0.97
    True
    """

    _stored = ("_ensemble", "_walker")

    def __init__(self, *, n_landmarks: int = 1000, walk: bool | str = "auto", random_state: Any = 0) -> None:
        self.n_landmarks = n_landmarks
        self.walk = walk
        self.random_state = random_state

    def _summary(self) -> str:
        return " + ".join(f"{weight:.0%} {name}" for name, weight in self.members_.items())

    def _check_parameters(self) -> None:
        check_count("n_landmarks", self.n_landmarks)
        if self.walk not in ("auto", True, False):
            raise InputError(f"walk must be 'auto', True or False, got {self.walk!r}")

    def _learn(self, corpus: Corpus, labels: Labels, seed: int) -> None:
        rng, rows = np.random.default_rng(seed), np.flatnonzero(labels.labelled)
        labelled, frequencies = corpus.bags.with_labels(labels)[rows], labels.frequencies()
        require_memory(members.memory_needed(labelled, self.n_landmarks), "AutoMIML on this corpus")
        heads = members.fit_heads(corpus, labelled, self.n_landmarks, rng)
        truth, held_out = labelled.labels[heads.held_rows], [fit.held_out for fit in heads.fits]
        best = int(np.argmin([np.nansum((scores - truth) ** 2) for scores in held_out]))
        sample, sample_rows = members.witness_sample(labelled, rng)
        witness, witnessed = members.fit_witness(labelled, sample, sample_rows, heads.pools[best].view, heads.held_rows)
        held_out.append(witnessed)
        prices = [members.PRICE] * len(held_out)
        n, width = corpus.bags.instances.shape
        cheap = n**2 * (width + 50) <= WALK_WORK and n * labels.shape[1] <= WALK_CELLS
        if len(rows) > 1 and (cheap if self.walk == "auto" else self.walk):
            held_out.append(members.try_walk(corpus, labels, rows[heads.held_rows], rng))
            prices.append(WALK_PRICE if self.walk == "auto" else members.PRICE)

        weights = blend(truth, held_out, prices, MOST_MEMBERS)
        names = [*(f"{pool.view.name} {pool.kind}" for pool in heads.pools), "witness", "walk"]
        self.members_ = {names[m]: float(weights[m]) for m in np.argsort(-weights) if weights[m]}
        kept = np.flatnonzero(weights[: len(heads.fits)]).tolist() or [best]
        self._ensemble = Ensemble(
            [Member(heads.pools[m], heads.fits[m].head, float(weights[m])) for m in kept],
            witness._replace(weight=self.members_.get("witness", 0.0)),
            *members.horizon(corpus, sample),
            labelled.id_column[heads.landmark_rows],
            labelled.labels.take(heads.landmark_rows),
        )
        self._walker = Walker.fit(corpus, labels, members.WALK) if "walk" in self.members_ else None
        blended = finish_scores(np.tensordot(weights, held_out, 1), frequencies)
        self.calibration_ = calibrate(truth, blended, frequencies)

    def _score(self, bags: Bags) -> Array:
        return self._blend(bags, self._walker.score(bags) if self._walker else None)

    def _score_fitted(self, rows: np.ndarray | None) -> Array:
        return self._blend(self._fitted_bags(rows), self._walker.fitted_scores(rows) if self._walker else None)

    def _blend(self, bags: Bags, walked: Array | None) -> Array:
        scores: Array = self._ensemble.score(bags)
        if walked is not None:
            scores = Mapped((scores, walked), add_weighted, self.members_["walk"])
        return Mapped(scores, finish_scores, self.calibration_.frequencies)

    def _evidence(self, bags: Bags) -> Array:
        return Mapped(bags.instances, self._ensemble.witness.evidence)

    def _contributions(self, bag: Bags, label: int) -> dict[str, float]:
        terms: Any = Counter(self._ensemble.contributions(bag, label))
        if self._walker:
            terms.update({k: self.members_["walk"] * v for k, v in self._walker.contributions(bag, label).items()})
        return dict(terms)

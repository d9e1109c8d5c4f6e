"""AutoMIML: every candidate member, a blend and a calibration."""

from typing import Any

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError, check_count
from daskmiml.estimators.auto_fit import fit_candidates
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.ranker import Ranker
from daskmiml.members.names import Names, can_use_names
from daskmiml.members.training import all_candidates

UNCALIBRATED = "No bag had a label, so the ranking rests on the labels' names and is uncalibrated."


@component("automiml")
class AutoMIML(Ranker):
    """The most accurate ranker. It needs no tuning, and its cost is linear in the corpus.

    It embeds the bags in several ways, fits kernel ridge regression on each embedding, learns which instances
    carry each label, and blends these with the Markov walk by their errors on held-out bags. On documents it
    also learns from their words and from the labels' names, which rank a label even if no bag has it.

    Parameters
    ----------
    n_landmarks : int
        The instances whose affinities make up an embedding.
    walk : "auto", True or False
        "auto" tries the walk on small corpora only, and keeps it if it clearly helps. True tries it at any size.
    random_state : int, RandomState or None

    Attributes
    ----------
    scores_ : (n_bags, n_labels), for the bags given to `fit`; they are probabilities
    label_names_ : list of str
    members_ : dict
        What it chose: each member's name and weight, the heaviest first.
    encoder_ : encoder or None
        What embedded the documents that it was fitted on, and embeds those that it is given.

    Examples
    --------
    >>> from daskmiml.data.digits import digit_bags
    >>> bags = digit_bags()
    >>> model = AutoMIML().fit(bags[:300])
    >>> model.score(bags[300:]) > 0.97
    True
    """

    def __init__(self, *, n_landmarks: int = 1000, walk: bool | str = "auto", random_state: Any = 0) -> None:
        self.n_landmarks = n_landmarks
        self.walk = walk
        self.random_state = random_state

    def _summary(self) -> str:
        blend = " + ".join(f"{weight:.0%} {name}" for name, weight in self.members_.items())
        return f"{blend}, uncalibrated" if self._cautions() else blend

    def _cautions(self) -> list[str]:
        return [UNCALIBRATED] if isinstance(self._member, Names) else []

    def _check_learnable(self, bags: Bags, labels: Labels) -> None:
        if not can_use_names(bags, labels):
            super()._check_learnable(bags, labels)

    def _check_parameters(self) -> None:
        check_count("n_landmarks", self.n_landmarks)
        if self.walk not in ("auto", True, False):
            raise InputError(f"walk must be 'auto', True or False, got {self.walk!r}")

    def _learn(self, workspace: Workspace, labels: Labels, seed: int) -> Fitted:
        result = fit_candidates(all_candidates(), workspace, labels, self.get_params(), seed)
        self.members_ = result.weights
        return result.fitted

"""Markov-MIML (Wu, Ng and Ye, 2013): labels spread from bag to bag by a random walk with restart."""

from typing import Any, Self

from daskmiml.components import component
from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.errors import InputError, check_between, check_choice, check_count
from daskmiml.estimators.fitted import Fitted
from daskmiml.estimators.ranker import Ranker
from daskmiml.estimators.walk_settings import Options, choose
from daskmiml.graph.links import GraphSettings
from daskmiml.graph.neighbors import Search
from daskmiml.graph.walk import memory_needed
from daskmiml.kernels.scaling import SCALINGS
from daskmiml.members.walk import Walker, label_factors
from daskmiml.runtime.resources import require_memory
from daskmiml.scoring.calibration import calibrate

# What "auto" tries. The first of each stands unless another is clearly better.
AUTO: dict[str, tuple[Any, ...]] = {
    "scaling": ("standard-cosine", "cosine", "standard"),
    "sharpness": (4.0, 2.0, 8.0),
    "alpha": (0.5, 0.25, 0.85),
    "correction": (1.0, 0.0, 2.0),
    "label_weighting": (0.0, 0.25, 0.5),
}
LARGEST_SEARCH_BLOCK_BYTES = 100_000_000


@component("markov-miml")
class MarkovMIML(Ranker):
    """Rank labels by a walk over the bags, linked by the affinities of their instances.

    Every parameter left at "auto" is chosen on held-out labelled bags.

    Parameters
    ----------
    n_neighbors : int or None
        κ, the neighbours that each instance links to. None links every pair, in quadratic time and memory.
    sigma : float or "auto"
        The width of the affinity exp(-d²/2σ²). "auto" gives each instance its own, from its neighbours.
    alpha : float in (0, 1) or "auto"
        The chance to restart at each step. The lower it is, the further labels spread.
    scaling : "auto", "none", "unit", "standard", "cosine" or "standard-cosine"
        "cosine" is unit length, except that wild outliers stay far away.
    label_weighting : float in [0, 1] or "auto"
        At 0 common labels keep their advantage; at 1, the paper's D, all labels weigh the same.
    walk : "balanced" or "paper"
        The paper's Q has columns that sum to 1. The balanced walk also scales its rows, skips links within a
        bag, and scores a label by its share of all that reaches the bag.
    correction : float or "auto"
        The weight of a second balanced walk, which starts from the first one's errors on the labelled bags.
    search : "auto", "exact" or "approximate"
        "auto" is exact up to about 150,000 instances of 64 features.
    recall : float in (0, 1)
        The share of true neighbours that an approximate search must find.
    random_state : int, RandomState or None
        Seeds the choice of held-out bags.

    Attributes
    ----------
    scores_ : (n_bags, n_labels), for the bags given to `fit`
    label_names_ : list of str
    scaling_, sigma_, alpha_, label_weighting_, correction_
        The settings in use. For widths of their own, `sigma_` is what nine in ten instances stay below.
    recall_ : float
        The search's recall, measured on a sample; 1 if it was exact.

    Examples
    --------
    >>> bags = [[[0.0, 1], [0, 2]], [[9, 0]], [[0, 3], [1, 9]], [[7, 1]]]
    >>> model = MarkovMIML.paper().fit(bags, [["sky"], ["sea"], None, None])
    >>> [model.label_names_[best] for best in model.scores_[2:].argmax(axis=1)]
    ['sky', 'sea']
    """

    _member: Walker

    def __init__(
        self,
        n_neighbors: int | None = 100,
        *,
        sigma: float | str = "auto",
        alpha: float | str = "auto",
        scaling: str | None = "auto",
        label_weighting: float | str = "auto",
        walk: str = "balanced",
        correction: float | str = "auto",
        search: str = "auto",
        recall: float = 0.95,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.sigma = sigma
        self.alpha = alpha
        self.scaling = scaling
        self.label_weighting = label_weighting
        self.walk = walk
        self.correction = correction
        self.search = search
        self.recall = recall
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Make a model with the paper's method and settings. Its `scores_` are the paper's P.

        Parameters
        ----------
        **overrides
            Any of the class's parameters, in place of the paper's.

        Returns
        -------
        MarkovMIML
        """
        preset: dict[str, Any] = {"sigma": 0.2, "alpha": 0.95, "scaling": "unit", "label_weighting": 1.0}
        return cls(**{**preset, "walk": "paper", **overrides})

    def _summary(self) -> str:
        search = "exact search" if self._member.linker.index is None else f"search recall {self.recall_:.3f}"
        weighting = f"label weighting {self.label_weighting_:g}, correction {self.correction_:g}"
        return f"{self.scaling_} scaling, σ {self.sigma_:.3g}, α {self.alpha_:g}, {weighting}, {search}"

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        check_choice("scaling", self.scaling or "none", ("auto", *SCALINGS))
        check_choice("walk", self.walk, ("balanced", "paper"))
        Search(self.search, self.recall).check()
        if self.sigma != "auto":
            check_between("sigma", self.sigma, 0, 1e18)  # its square must fit in float32
        if self.alpha != "auto":
            check_between("alpha", self.alpha, 0, 1)
        if self.label_weighting != "auto":
            check_between("label_weighting", self.label_weighting, 0, 1, ends=True)
        if self.correction != "auto":
            check_between("correction", self.correction, 0, 10, ends=True)
        if self.walk == "paper" and self.correction not in ("auto", 0):
            raise InputError(f"the paper's walk takes no correction, got {self.correction!r}")

    def _options(self) -> Options:
        balanced = self.walk == "balanced"
        sigma = None if self.sigma == "auto" else float(self.sigma)
        given = {
            "scaling": self.scaling or "none",
            "sharpness": "auto" if sigma is None else 0.5,  # the 1/2 in exp(-d²/2σ²)
            "alpha": self.alpha,
            "correction": self.correction if balanced else 0.0,
            "label_weighting": self.label_weighting,
        }
        graph = GraphSettings(
            scaling="",
            n_neighbors=self.n_neighbors,
            search=Search(self.search, self.recall),
            balanced=balanced,
            sigma=sigma,
            sharpness=0,
        )
        return Options(graph, **{name: AUTO[name] if value == "auto" else (value,) for name, value in given.items()})

    def _learn(self, workspace: Workspace, labels: Labels, seed: int) -> Fitted:
        require_memory(_memory_needed(workspace.bags, self.n_neighbors), "MarkovMIML on this corpus")
        choice = choose(workspace, labels, self._options(), seed)
        settings = choice.settings
        walker = Walker.fit(workspace, labels, settings)
        self.scaling_ = settings.graph.scaling
        self.sigma_ = settings.graph.sigma or walker.linker.affinity.usual_sigma()
        self.alpha_ = settings.alpha
        self.correction_ = settings.correction
        self.label_weighting_ = settings.label_weighting
        self.recall_ = walker.linker.recall

        # Probabilities must follow the labels' frequencies, whatever weighting ranks them best.
        unweighted = label_factors(walker.frequencies, settings._replace(label_weighting=0)) / walker.factors
        as_shares = not settings.graph.balanced
        held = choice.held_out
        truth = labels[held.rows]
        calibration = calibrate(truth, held.scores, walker.frequencies, unweighted, as_shares, labels.counts())
        return Fitted(walker, calibration, held_out=held)

    def _keeps_raw_scores(self) -> bool:
        return self.walk == "paper"

    def _fitted_bags(self) -> Bags:
        return self._member.bags  # which a loaded walk has too


def _memory_needed(bags: Bags, n_neighbors: int | None) -> int:
    """The bytes of the largest task: a table of each instance's bag, and a block of the search or of the walk."""
    n_instances, n_features = bags.instance_column.shape
    bytes_per_instance = 16 * n_features + 40 * min(n_neighbors or 100, n_instances)  # its copies, and its shortlist
    search_bytes = min(n_instances * bytes_per_instance, LARGEST_SEARCH_BLOCK_BYTES)
    return 4 * n_instances + max(search_bytes, memory_needed(len(bags)))

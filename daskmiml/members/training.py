"""How AutoMIML's members are fitted. Every `Candidate` in this package is tried, so a new one is one new file."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.members.member import Member
from daskmiml.scoring.folds import held_out_size

USUAL_PRICE = 0.0005  # enough to drop a member that only repeats the others
# A trial of every pool is cubic in its bags and linear in their instances. These keep it near a second.
TRIAL_BAGS = 800
TRIAL_INSTANCES = 100_000
FEWEST_TRIAL_BAGS = 200
# The sample in memory is bounded by its instances, and by its values where those are wide.
SAMPLE_INSTANCES = 16_000
SAMPLE_VALUES = 8_000_000
FEWEST_SAMPLE_INSTANCES = 4000
FEWEST_INSTANCES_OF_A_BAG = 64


class Sample(NamedTuple):
    bags: Bags
    rows: np.ndarray  # among the labelled bags


class Training:
    """What every candidate is given. `trial_rows` and `held_rows` are places among the `labelled` bags."""

    def __init__(self, workspace: Workspace, labels: Labels, parameters: dict[str, Any], seed: int) -> None:
        self.workspace = workspace
        self.labels = labels  # of all the workspace's bags
        self.parameters = parameters  # AutoMIML's
        self.rng = np.random.default_rng(seed)
        self.labelled_rows = np.flatnonzero(labels.labelled)
        self.labelled = workspace.bags.with_labels(labels)[self.labelled_rows]

        order = self.rng.permutation(len(self.labelled))
        n_affordable = int(np.searchsorted(np.cumsum(self.labelled.sizes[order]), TRIAL_INSTANCES))
        n_trial = min(TRIAL_BAGS, max(n_affordable, FEWEST_TRIAL_BAGS))
        self.trial_rows = np.sort(order[:n_trial])  # few enough for a candidate to try many variants on
        self.is_small = n_trial >= len(order)
        self.held_rows = self.trial_rows if self.is_small else np.sort(order[: held_out_size(self.labelled.labels)])
        self.truth = self.labelled.labels[self.held_rows]

    @cached_property
    def sample(self) -> Sample:
        """Labelled bags in memory and in random order, with rare labels preferred and huge bags thinned."""
        labelled = self.labelled
        budget = int(np.clip(SAMPLE_VALUES // labelled.n_features, FEWEST_SAMPLE_INSTANCES, SAMPLE_INSTANCES))
        largest = max(budget // len(labelled), FEWEST_INSTANCES_OF_A_BAG)
        order = labelled.labels.rare_first(self.rng)
        sizes = np.minimum(labelled.sizes, largest)[order]
        rows = self.rng.permutation(order[: np.searchsorted(np.cumsum(sizes), budget, "right")])
        thinned = labelled[rows].thinned(largest)
        return Sample(Bags.from_arrays(np.asarray(thinned.instance_column), thinned.offsets, thinned.labels), rows)

    def squared_error(self, trial: "Trial") -> float:
        return float(np.nansum((trial.held_out - self.truth) ** 2))


class Trial(NamedTuple):
    """A member that is on offer."""

    name: str
    kind: type[Member]
    build: Callable[[], Member]  # called only if it is kept, so costly work can wait until then
    held_out: np.ndarray  # its scores for the `held_rows`, each made without that bag's labels
    price: float = USUAL_PRICE  # the share of the blend's held-out error that it must remove


class Candidate(ABC):
    turn: ClassVar[int]  # candidates are fitted in this order, and each sees the trials of those before it

    @abstractmethod
    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        """Any number of members; none if it doesn't suit the corpus."""

    def memory_needed(self, training: Training) -> int:
        """The bytes of its largest task."""
        return 0


def all_candidates() -> list[Candidate]:
    import_all()
    kinds = sorted(Candidate.__subclasses__(), key=lambda kind: (kind.turn, kind.__name__))
    return [kind() for kind in kinds]


def import_all() -> None:
    """Which makes this package's candidates known, and its saved components."""
    package = importlib.import_module(str(__package__))
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")

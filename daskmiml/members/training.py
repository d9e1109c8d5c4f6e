"""How AutoMIML's members are fitted. Every `Candidate` in this package is tried, so a new one is one new file."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from dask.delayed import Delayed

from daskmiml.data.bags import Bags
from daskmiml.data.groups import group_numbers
from daskmiml.data.labels import Labels
from daskmiml.data.workspace import Workspace
from daskmiml.members.member import Member
from daskmiml.runtime.resources import memory_per_thread
from daskmiml.runtime.tasks import keep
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
MOST_HIDDEN = 0.22  # of the labels. A fold that hides more is quicker to fit afresh than to reduce from the whole.
AMPLE_BYTES = 2_000_000_000  # for each thread; the folds' shared work may take a third of that

T = TypeVar("T", bound=Hashable)


class Sample(NamedTuple):
    bags: Bags
    places: np.ndarray  # among the labelled bags


class Training:
    """What every candidate is given.

    *Rows* are of the workspace's bags, and *places* are among the `labelled` ones. Every labelled bag may be trained
    on. Those at `held_places` must also get scores that are made without their own labels.

    A fold of a cross-validation that hides few labels `shares_work`: `shared_rows` then has the bags of all folds,
    so that label-free work on them is done once and reduced to each fold's. Otherwise it has just the labelled bags.
    """

    def __init__(self, workspace: Workspace, labels: Labels, parameters: dict[str, Any], seed: int) -> None:
        self.workspace = workspace
        self.labels = labels  # of all the workspace's bags
        self.parameters = parameters  # AutoMIML's
        self.rng = np.random.default_rng(seed)
        self.labelled_rows = np.flatnonzero(labels.labelled)
        self.labelled = workspace.bags.with_labels(labels)[self.labelled_rows]
        # A number that a bag shares with the others of its group: for each row, and each place.
        self.groups_by_row = group_numbers(workspace.bags.groups, len(labels))
        self.groups = self.groups_by_row[self.labelled_rows]

        n_labelled = len(self.labelled_rows)
        all_folds_rows = np.flatnonzero(workspace.labelled | labels.labelled)  # labelled before any fold was hidden
        self.shares_work = (1 - MOST_HIDDEN) * len(all_folds_rows) <= n_labelled < len(all_folds_rows)
        self.shared_rows = self.rng.permutation(all_folds_rows if self.shares_work else self.labelled_rows)

        # Few enough bags for a candidate to try many variants on. All folds draw theirs from the same ones.
        n_affordable = int(np.searchsorted(np.cumsum(workspace.bags.sizes[self.shared_rows]), TRIAL_INSTANCES))
        n_trial = min(TRIAL_BAGS, max(n_affordable, FEWEST_TRIAL_BAGS))
        self.is_small = n_trial >= n_labelled
        # Enlarged, so that about `n_trial` are left after hiding; and rounded, so that folds seldom differ in that.
        shown_share = round(n_labelled / len(self.shared_rows), 1)
        self.shared_trial_rows = self.shared_rows if self.is_small else self.shared_rows[: int(n_trial / shown_share)]
        self.trial_places = np.sort(self.places_of(self.shared_trial_rows))

        n_held = n_labelled if self.is_small else held_out_size(self.labelled.labels)
        self.held_places = np.sort(self.places_of(self.shared_rows)[:n_held])
        self.truth = self.labelled.labels[self.held_places]

    def places_of(self, rows: np.ndarray) -> np.ndarray:
        """The places among the labelled bags of those of these rows that are labelled."""
        return np.searchsorted(self.labelled_rows, rows[self.labels.labelled[rows]])

    @property
    def keeps_work(self) -> bool:
        """Whether other folds will follow, and there is room to keep large label-free results for them."""
        return self.shares_work and memory_per_thread() >= AMPLE_BYTES

    def shared_work(self, name: Hashable, items: list[T], make: Callable[[list[T]], list[Delayed]]) -> list[Delayed]:
        """A result for each item. `make` gives the tasks, free of labels, for those that no earlier fold asked for."""
        if not self.keeps_work:
            return make(items)
        results = self.workspace.remembered(_shared_work, name)
        missing = [item for item in items if item not in results]
        if missing:
            results.update(zip(missing, keep(make(missing)), strict=True))
        return [results[item] for item in items]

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
    held_out: np.ndarray  # its scores for the `held_places`, each made without that bag's labels
    price: float = USUAL_PRICE  # the share of the blend's held-out error that it must remove


class Candidate(ABC):
    turn: ClassVar[int]  # candidates are fitted in this order, and each sees the trials of those before it

    @abstractmethod
    def fit(self, training: Training, earlier: Sequence[Trial]) -> list[Trial]:
        """Any number of members; none if it doesn't suit the corpus."""

    def memory_needed(self, training: Training) -> int:
        """The bytes of its largest task."""
        return 0


def _shared_work(_workspace: Workspace, _name: Hashable) -> dict[Hashable, Delayed]:
    return {}


def all_candidates() -> list[Candidate]:
    import_all()
    kinds = sorted(Candidate.__subclasses__(), key=lambda kind: (kind.turn, kind.__name__))
    return [kind() for kind in kinds]


def import_all() -> None:
    """Which makes this package's candidates known, and its saved components."""
    package = importlib.import_module(str(__package__))
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")

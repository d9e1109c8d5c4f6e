"""Turn the components of format 1 into today's. Nothing else knows their names.

Format 1 saved each under its class's name, with no version. A tree is read from its leaves up, so the fields that
each function gets have been upgraded already. Stores need nothing: they only lack keys that have defaults.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from daskmiml import baselines
from daskmiml.baselines.base import BaselineMember
from daskmiml.components import BY_TAG
from daskmiml.data.bags import Bags
from daskmiml.data.held import HeldBags
from daskmiml.discovery.detector import Detector
from daskmiml.discovery.features import FeatureMap
from daskmiml.discovery.history import History
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.names import Discovery, Names
from daskmiml.discovery.rows import Rows
from daskmiml.discovery.schedule import ALARM_SHARES, Schedule
from daskmiml.discovery.scorer import Scorer
from daskmiml.discovery.settings import StreamSettings
from daskmiml.estimators.auto import AutoMIML
from daskmiml.estimators.markov import MarkovMIML
from daskmiml.estimators.mupnd import MuPND
from daskmiml.features.landmarks import LandmarkMap
from daskmiml.kernels.offsets import offsets_of
from daskmiml.kernels.scaling import Scaling
from daskmiml.members.ensemble import Ensemble, WeightedMember
from daskmiml.members.heads import RidgeHead
from daskmiml.members.witness import Witness
from daskmiml.runtime.arrays import TEXT
from daskmiml.storage.trees import Fields
from daskmiml.workflows.stream_state import Checkpoint

# The tags of the types whose fields are still the same.
UNCHANGED = {
    "BestInstance": "best-instance",
    "Calibration": "calibration",
    "Classifier": "stream-classifier",
    "ForestSettings": "forest-settings",
    "Gaussian": "link-affinity",
    "GraphSettings": "graph-settings",
    "Head": "kernel-ridge",
    "Index": "cell-index",
    "Labels": "labels",
    "Landmarks": "landmarks",
    "Linker": "linker",
    "MapSettings": "stream-feature-settings",
    "MedoidKNN": "medoid-knn",
    "MedoidSVM": "medoid-svm",
    "Scaling": "scaling",
    "Search": "search-settings",
    "Sketcher": "sketcher",
    "Space": "search-space",
    "Taken": "stream-source",
    "Trees": "forest",
    "Votes": "boosted-votes",
    "Walker": "walk",
}
_upgrades: dict[str, Callable[..., Any]] = {}


def upgrade(name: str, fields: Fields) -> Any:
    return BY_TAG[UNCHANGED[name]].type(**fields) if name in UNCHANGED else _upgrades[name](**fields)


def _was(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: _upgrades.setdefault(name, function)


# Bags and features


@_was("Bags")
def _bags(instances: Any, carried: Any, **others: Any) -> Bags:
    return Bags(instance_column=instances, carried_columns=carried, **others)


@_was("View")
def _landmark_map(name: str, **others: Any) -> LandmarkMap:
    return LandmarkMap(scaling_name=name, **others)


@_was("Pool")
def _pool(view: LandmarkMap, kind: str, matrix: Any) -> Any:
    if kind == "witness":
        return BY_TAG["witness-pool"].type(view, matrix)
    return BY_TAG[f"{kind}-pool"].type(view._replace(whitening=matrix))


# Rankers

# These three were parts of one another in another way, so they wait as plain records for their AutoMIML.
_upgrades |= dict.fromkeys(("Member", "Witness", "Ensemble"), SimpleNamespace)


@_was("AutoMIML")
def _automiml(parameters: Fields, fitted: Fields) -> AutoMIML:
    old = fitted.pop("_ensemble")
    members = [
        WeightedMember(RidgeHead(each.pool, each.head, old.landmark_ids, old.landmark_labels), each.weight)
        for each in old.members
    ]
    witness = Witness(old.witness.pool, old.witness.intercepts, old.witness.slope, old.witness.shifts)
    members.append(WeightedMember(witness, old.witness.weight))
    if (walker := fitted.pop("_walker")) is not None:
        members.append(WeightedMember(walker, fitted["members_"]["walk"]))
    ensemble = Ensemble(members, old.radius, old.horizon, fitted["calibration_"].frequencies)
    return _ranker(AutoMIML, parameters, fitted, ensemble)


@_was("MarkovMIML")
def _markov_miml(parameters: Fields, fitted: Fields) -> MarkovMIML:
    return _ranker(MarkovMIML, parameters, fitted, fitted.pop("_walker"))


def _baseline(kind: type, parameters: Fields, fitted: Fields) -> Any:
    member = BaselineMember(fitted.pop("_scaling"), fitted.pop("_fitted"), fitted["calibration_"].frequencies)
    return _ranker(kind, parameters, fitted, member)


_upgrades |= {
    name: partial(_baseline, getattr(baselines, name)) for name in ("M3MIML", "MIMLBoost", "MIMLSVM", "MIMLkNN")
}


def _ranker(kind: Any, parameters: Fields, fitted: Fields, member: Any) -> Any:
    calibration = fitted.pop("calibration_")
    return kind._from_fields(parameters, {**fitted, "_member": member, "_calibration": calibration})


@_was("InstanceMap")
def _instance_map(landmarks: Any, whitening: Any) -> LandmarkMap:
    return LandmarkMap("none", Scaling(), landmarks, whitening)


@_was("Medoids")
def _medoids(values: Any, offsets: Any) -> Bags:
    return Bags.from_arrays(values, offsets)


# Streams


@_was("Checkpoint")
def _checkpoint(model: MuPND, **others: Any) -> Checkpoint:
    first_names = [f"new-{topic + 1}" for topic in range(model.max_labels)]
    return Checkpoint(model=model, followed_names=[*first_names, *model.discoveries_], **others)


@_was("MuPND")
def _mupnd(parameters: Fields, fitted: Fields) -> MuPND:
    return MuPND._from_fields(parameters, fitted)


@_was("Learner")
def _learner(
    plan: StreamSettings, reference: Rows, history: Rows, estimates: Any, shifts: Any, **others: Any
) -> Learner:
    return Learner(
        settings=plan,
        reference=reference._replace(estimates=estimates),
        history=History(window=plan.history_size, settled=history, n_added=history.size),
        drift=shifts,
        **others,
    )


@_was("Discovery")
def _discovery(**fields: Any) -> Discovery:
    return Discovery(words=[], examples=[], overlap={}, origin="", within=None, **fields)


@_was("Names")
def _names(topics: list[str | None], **others: Any) -> Names:
    """Its results name a topic as it was called then: by its first name or, unless renamed twice, by its last."""
    first_names = {f"new-{topic + 1}": topic for topic in range(len(topics))}
    last_names = {name: topic for topic, name in enumerate(topics) if name is not None}
    return Names(topics=topics, former_names=first_names | last_names, **others)


@_was("Plan")
def _stream_settings(map: Any, **others: Any) -> StreamSettings:
    return StreamSettings(features=map, **others)


@_was("Rows")
def _rows(values: Any, sizes: Any, ids: Any, marks: Any, cells: Any, weights: Any, topics: Any) -> Rows:
    n_rows = len(sizes)
    return Rows(
        bags=HeldBags.unchecked(values, offsets_of(sizes), ids),
        labels=marks,
        estimates=marks,
        novelty=np.zeros(n_rows),
        nearest_landmarks=cells,
        weights=weights,
        topics=topics,
        is_founder=topics >= 0,  # so that each topic goes on meaning what it does now
        positions=np.arange(n_rows),
        origins=np.zeros(n_rows, TEXT),
        titles=np.zeros(n_rows, TEXT),
    )


@_was("FeatureMap")
def _feature_map(landmarks: Any, whitening: Any, **others: Any) -> FeatureMap:
    if landmarks is None:
        return FeatureMap(averages_first=False, **others)
    landmark_map = LandmarkMap(scaling_name="none", scaling=Scaling(), landmarks=landmarks, whitening=whitening)
    return FeatureMap(landmark_map=landmark_map, averages_first=False, **others)


@_was("Scorer")
def _scorer(found: Any, **others: Any) -> Scorer:
    return Scorer(discovered=found, **others)


@_was("Detector")
def _detector(emphasis: float, familiar: Any, **others: Any) -> Detector:
    return Detector(score_weight=emphasis, familiar_distances=familiar, **others)


@_was("Schedule")
def _schedule(usual_alarms: float, n_flagged: int, usual_cells: Any, counted_at: int, **others: Any) -> Schedule:
    return Schedule(
        usual_flag_rate=usual_alarms * ALARM_SHARES,
        n_flagged=n_flagged * ALARM_SHARES,
        usual_counts=usual_cells,
        counting_since=counted_at,
        **others,
    )

"""Saved models. The names and fields of the types listed here are the stored format."""

from importlib import import_module
from typing import Any

from daskmiml.storage.folders import read_folder, writing
from daskmiml.storage.paths import PathLike, locate, sizes_under
from daskmiml.storage.records import RECORD, read_record
from daskmiml.storage.trees import get_tree, put_tree

KIND, STATE = "model", "stream state"
HOMES = {
    "baselines.instances": ["BestInstance", "InstanceMap", "M3MIML", "MIMLBoost", "Votes"],
    "baselines.medoids": ["MIMLSVM", "MIMLkNN", "MedoidKNN", "MedoidSVM", "Medoids"],
    "data.bags": ["Bags"],
    "data.labels": ["Labels"],
    "embedding.ensemble": ["Ensemble", "Member", "Witness"],
    "graph.approximate": ["Index"],
    "graph.links": ["GraphSettings", "Linker"],
    "graph.neighbors": ["Search"],
    "graph.space": ["Space"],
    "graph.walker": ["Walker"],
    "kernels.forest": ["Trees"],
    "kernels.gaussian": ["Landmarks"],
    "kernels.links": ["Gaussian"],
    "kernels.pooling": ["Pool", "View"],
    "kernels.ridge": ["Head"],
    "kernels.scaling": ["Scaling"],
    "kernels.selection": ["Sketcher"],
    "ranking.auto": ["AutoMIML"],
    "ranking.markov": ["MarkovMIML"],
    "scoring.calibration": ["Calibration"],
    "stream.detector": ["Detector", "ForestSettings"],
    "stream.features": ["Classifier", "FeatureMap", "MapSettings"],
    "stream.inputs": ["Taken"],
    "stream.learner": ["Learner", "Plan"],
    "stream.model": ["MuPND"],
    "stream.names": ["Discovery", "Names"],
    "stream.rows": ["Rows"],
    "stream.run": ["Checkpoint"],
    "stream.schedule": ["Schedule"],
    "stream.scorer": ["Scorer"],
}


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> int:
    with writing(path, KIND, overwrite=overwrite) as writer:
        put_tree(writer, model)
    array_bytes = sum(sum(sizes_under(array.location).values()) for array in writer.arrays.values())
    return array_bytes + (writer.location / RECORD).stat().st_size


def load(path: PathLike) -> Any:
    """Open a model that `save` wrote, or that of a stream's state folder. Nothing in it is run as code."""
    if (read_record(locate(path)) or {}).get("kind") == STATE:
        return load_tree(path, STATE).model
    return load_tree(path, KIND)


def load_tree(path: PathLike, kind: str) -> Any:
    return read_folder(path, kind, lambda folder: get_tree(folder, find_type))


def find_type(name: str) -> Any:
    for home, names in HOMES.items():
        if name in names:
            return getattr(import_module(f"daskmiml.{home}"), name)
    raise KeyError(name)

"""Multi-instance multi-label learning on Dask."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use: `daskmiml --help` stays quick, and workers never import scikit-learn.
_HOMES = {
    "AutoMIML": "daskmiml.ranking.auto",
    "Bags": "daskmiml.data.bags",
    "ClusterError": "daskmiml.errors",
    "DaskMIMLError": "daskmiml.errors",
    "InputError": "daskmiml.errors",
    "MarkovMIML": "daskmiml.ranking.markov",
    "MuPND": "daskmiml.stream.model",
    "StoreError": "daskmiml.errors",
    "baselines": "daskmiml.baselines",
    "compare": "daskmiml.evaluation.cross_validation",
    "evaluate": "daskmiml.evaluation.cross_validation",
    "export": "daskmiml.formats.export",
    "ingest": "daskmiml.formats.reading",
    "load": "daskmiml.models.saving",
    "metrics": "daskmiml.scoring.metrics",
    "nearest_neighbors": "daskmiml.graph.neighbors",
    "read": "daskmiml.formats.reading",
    "scratch": "daskmiml.storage.scratch",
    "stratified_folds": "daskmiml.scoring.folds",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskmiml' has no attribute {name!r}")
    home = import_module(_HOMES[name])
    return getattr(home, name, home)


def __dir__() -> list[str]:
    return __all__

"""The methods that the Markov-MIML paper compares against. They work in memory."""

from daskmiml.baselines.instances import M3MIML, MIMLBoost
from daskmiml.baselines.medoids import MIMLSVM, MIMLkNN

__all__ = ["M3MIML", "MIMLSVM", "MIMLBoost", "MIMLkNN"]

"""What a stream's state folder holds."""

from dataclasses import dataclass, field

from daskmiml.components import component
from daskmiml.estimators.mupnd import MuPND
from daskmiml.storage.folders import writing
from daskmiml.storage.locks import Lock
from daskmiml.storage.paths import PathLike
from daskmiml.storage.trees import put_tree
from daskmiml.workflows.stream_inputs import Taken

KIND = "stream state"


@component("stream-checkpoint")
@dataclass
class Checkpoint:
    model: MuPND
    training: Taken
    taken: dict[str, Taken] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)  # every `Taken.origin` that has been used
    parts: list[int] = field(default_factory=list)  # the checksums of the results' parts
    ledger: list[int] = field(default_factory=list)  # and of the ledger's
    followed_names: list[str] = field(default_factory=list)  # in results without keys: those that the model can follow
    outputs: list[str] = field(default_factory=list)  # format 1 knew its files by these paths, and not by content

    def save(self, state: PathLike, lock: Lock) -> None:
        with writing(state, KIND, overwrite=True, lock=lock) as writer:
            put_tree(writer, self)

"""What an encoder is: it turns passages, or other raw objects, into instances. Here are the two that need no model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from daskmiml.components import component
from daskmiml.errors import InputError

WORDS = "words"
SAME_VECTOR = 0.02  # the relative distance that rounding on another processor, or in another batch, may cause


class Encoder(ABC):
    """Its fields are plain JSON, which stores and models record. They never hold code."""

    name: str
    width: int
    is_costly: ClassVar[bool] = True  # then its vectors are worth keeping for a job that is killed

    @abstractmethod
    def embed(self, passages: Sequence[Any]) -> np.ndarray:
        """(n_passages, width), in float32."""

    @abstractmethod
    def agrees_with(self, other: "Encoder") -> bool:
        """Whether the vectors of the two may be mixed."""

    @abstractmethod
    def _to_fields(self) -> dict[str, Any]: ...

    @property
    def can_embed_text(self) -> bool:
        return True

    @property
    def takes_objects(self) -> bool:
        """Whether it is for images, sounds or the like, and not for text."""
        return False

    def prepare(self) -> None:  # noqa: B027 (most need nothing)
        """Fetch what it needs, or raise."""

    def __str__(self) -> str:
        return self.name


@component("words-encoder")
@dataclass(frozen=True)
class WordsEncoder(Encoder):
    """Each term adds to or takes from one feature, by its hash. Nothing is learned from the data."""

    name: str = WORDS
    width: int = 512  # unrelated passages then have a cosine of about ±0.04

    is_costly = False

    def embed(self, passages: Sequence[Any]) -> np.ndarray:
        from daskmiml.kernels.scaling import shortened
        from daskmiml.text.terms import count_terms  # Numba is slow to import, and opening a store needs none of it

        counts = count_terms(passages).tocoo()
        signs = 1 - 2 * (counts.col // self.width % 2)
        cells = counts.row.astype(np.int64) * self.width + counts.col % self.width
        sums = np.bincount(cells, signs * (1 + np.log(counts.data)), minlength=len(passages) * self.width)
        return shortened(sums.reshape(-1, self.width).astype(np.float32))

    def agrees_with(self, other: Encoder) -> bool:
        return self == other

    def _to_fields(self) -> dict[str, Any]:
        return asdict(self)


@component("own-encoder")
class OwnEncoder(Encoder):
    """A user's callable. That is never saved, so it is known again by its vector for one passage, or else by name."""

    def __init__(
        self,
        name: str,
        width: int,
        probe: str | None,
        probe_vector: list[float],
        function: Callable[[list[Any]], Any] | None = None,
        first_object: Any = None,
    ) -> None:
        self.name = name
        self.width = width
        self.probe = probe  # None where the objects aren't text
        self.probe_vector = probe_vector
        # These two aren't saved.
        self.function = function
        self.first_object = probe if first_object is None else first_object

    @classmethod
    def of(cls, function: Callable[[list[Any]], Any], first_passage: Any) -> "OwnEncoder":
        name = getattr(function, "__qualname__", type(function).__qualname__)
        (vector,) = _checked(function([first_passage]), name, 1)
        probe = first_passage if isinstance(first_passage, str) else None
        return cls(name, len(vector), probe, vector.tolist(), function, first_passage)

    @property
    def can_embed_text(self) -> bool:
        return self.function is not None and self.probe is not None

    @property
    def takes_objects(self) -> bool:
        return self.probe is None

    def prepare(self) -> None:
        if self.function is None:
            raise InputError(
                f"the encoder is your own callable {self.name!r}, and code is never saved; in Python, give it "
                "as encoder= to Bags.from_texts, read or ingest"
            )

    def embed(self, passages: Sequence[Any]) -> np.ndarray:
        self.prepare()
        assert self.function is not None
        vectors = _checked(self.function(list(passages)), self.name, len(passages))
        if vectors.shape[1] != self.width:
            raise InputError(f"the encoder {self.name!r} gave {self.width} features first, and then {vectors.shape[1]}")
        return vectors

    def agrees_with(self, other: Encoder) -> bool:
        if not isinstance(other, OwnEncoder) or (other.width, other.takes_objects) != (self.width, self.takes_objects):
            return False
        if self.function is not None and self.function == other.function:
            return True
        if self.probe is not None and self.probe == other.probe:
            return self._is_its_vector(np.array(other.probe_vector))
        for tested, known in ((other, self), (self, other)):
            if tested.function is not None and known.first_object is not None:
                return known._is_its_vector(tested.embed([known.first_object])[0])
        return self.name == other.name

    def _is_its_vector(self, vector: np.ndarray) -> bool:
        return bool(np.linalg.norm(vector - self.probe_vector) <= SAME_VECTOR * np.linalg.norm(self.probe_vector))

    def _to_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("function", "first_object")}

    def __repr__(self) -> str:
        return f"<own encoder {self.name}>"


def _checked(vectors: Any, name: str, count: int) -> np.ndarray:
    try:
        vectors = np.asarray(vectors.toarray() if hasattr(vectors, "toarray") else vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"the encoder {name!r} must return a matrix of numbers: {error}") from error
    if vectors.ndim != 2 or len(vectors) != count or vectors.shape[1] == 0:
        raise InputError(f"the encoder {name!r} must return a row for each of {count} items, got {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise InputError(f"the encoder {name!r} returned a value that is NaN or infinite")
    return vectors

"""Which encoder is meant, whether it is the right one, and its record in a store."""

from pathlib import PurePath
from typing import Any

from daskmiml.components import BY_TAG, BY_TYPE
from daskmiml.errors import InputError, StoreError
from daskmiml.text.encoder import WORDS, Encoder, OwnEncoder, WordsEncoder
from daskmiml.text.sentence_model import CHOICES, DEFAULT_MODEL, SentenceModel


def as_encoder(given: Any, first_passage: Any) -> Encoder:
    """From the option `encoder`. A callable is tried on `first_passage`."""
    if given is None:
        return DEFAULT_MODEL
    if isinstance(given, Encoder):
        return given
    if isinstance(given, str) and given == WORDS:
        return WordsEncoder()
    if isinstance(given, str | PurePath):
        return SentenceModel.named(str(given))
    if callable(given):
        return OwnEncoder.of(given, first_passage)
    raise InputError(f"the encoder must be a callable, or {CHOICES}; got {given!r}")


def check_same_encoder(expected: Encoder | None, found: Encoder | None, owner: str) -> None:
    """`owner` is what expects it: the model or the store."""
    if expected is found or (expected is not None and found is not None and expected.agrees_with(found)):
        return
    if expected is None:
        raise InputError(f"{owner} has vectors that no encoder of daskmiml's made, so it can't take those of {found}")
    if found is None:
        raise InputError(f"{owner} has vectors of the encoder {expected}, but the input's have none; give it raw text")
    other = "another by that name" if str(found) == str(expected) else found
    raise InputError(f"{owner} has vectors of the encoder {expected}, but the input's are of {other}")


def to_record(encoder: Encoder | None) -> dict[str, Any] | None:
    if encoder is None:
        return None
    known = BY_TYPE[type(encoder)]
    return {"type": known.tag, "version": known.version, "fields": encoder._to_fields()}


def from_record(record: dict[str, Any] | None) -> Encoder | None:
    if record is None:
        return None
    known = BY_TAG.get(record["type"])
    if known is None or not issubclass(known.type, Encoder) or record["version"] != known.version:
        raise StoreError(f"this daskmiml doesn't know the encoder {record['type']!r}; upgrade it")
    return known.type(**record["fields"])

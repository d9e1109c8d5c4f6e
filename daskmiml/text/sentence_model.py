"""A sentence model from huggingface.co or from a folder, run by onnxruntime."""

import functools
import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daskmiml.components import component
from daskmiml.errors import DaskMIMLError, InputError, require
from daskmiml.text.encoder import Encoder

EXTRA = "text"
NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")  # the fastest first
TOKENIZER = "tokenizer.json"
POOLING = "1_Pooling/config.json"
LENGTH = "sentence_bert_config.json"
USUAL_TOKENS = 256  # where a model doesn't say how many it takes at once
CHOICES = "another model's name, a folder that holds a model, or 'words', which needs no download"

_loading = threading.Lock()


@dataclass(frozen=True)
class Repository:
    """Where a model's files are."""

    name: str  # on huggingface.co, or a folder's absolute path
    revision: str | None  # None for a folder

    def get(self, file: str) -> Path:
        if self.revision is None:
            return Path(self.name, file)
        hub = require("huggingface_hub", EXTRA)
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))  # no request, once it is cached
        except Exception as error:  # the hub's, the HTTP client's and the disk's errors have no common base
            raise _unfetched(self.name, error) from error


class Listing(NamedTuple):
    repository: Repository
    files: list[str]

    @classmethod
    def of_folder(cls, repository: Repository, folder: Path) -> "Listing":
        return cls(repository, [file for file in (*NETWORKS, TOKENIZER, POOLING, LENGTH) if (folder / file).is_file()])

    @classmethod
    def of_hub(cls, name: str, revision: str) -> "Listing":
        """Without a connection, of what was fetched before."""
        hub = require("huggingface_hub", EXTRA)
        try:
            found = hub.model_info(name, revision=revision)
        except Exception as error:
            tokenizer = hub.try_to_load_from_cache(name, TOKENIZER, revision=revision)
            if not isinstance(tokenizer, str):
                raise _unfetched(name, error) from error
            folder = Path(tokenizer).parent  # which the cache names by its commit
            return cls.of_folder(Repository(name, folder.name), folder)
        return cls(Repository(name, found.sha), [each.rfilename for each in found.siblings])

    def settings(self, file: str) -> dict[str, Any]:
        return json.loads(self.repository.get(file).read_bytes()) if file in self.files else {}


def _unfetched(name: str, error: Exception) -> DaskMIMLError:
    cause = " ".join(str(error).split())[:200]
    advice = f"try again, or give as encoder= (--encoder) {CHOICES}"
    return DaskMIMLError(f"can't fetch the encoder {name} from huggingface.co ({cause}); {advice}")


@component("sentence-model")
@dataclass(frozen=True)
class SentenceModel(Encoder):
    """Each passage is run alone: a quantised network scales its activations over the whole of a batch."""

    name: str
    revision: str | None  # as in `Repository`, but always a commit
    network: str  # its file
    checksum: str  # of the network and the tokenizer, by which a copy in another place is known
    width: int
    most_tokens: int
    takes_first_token: bool  # and not the mean of all

    @classmethod
    def named(cls, name: str) -> "SentenceModel":
        """A folder, or a name on huggingface.co, perhaps with @ and a revision."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            return cls._of(Listing.of_folder(Repository(str(folder.resolve()), None), folder))
        if name in (DEFAULT_MODEL.name, f"{DEFAULT_MODEL.name}@{DEFAULT_MODEL.revision}"):
            return DEFAULT_MODEL
        if name.count("/") != 1 or name.startswith((".", "/", "~")):
            raise InputError(f"the encoder {name!r} is no folder, nor a name like {DEFAULT_MODEL.name}; give {CHOICES}")
        name, _, revision = name.partition("@")
        return cls._of(Listing.of_hub(name, revision or "main"))

    @classmethod
    def _of(cls, listing: Listing) -> "SentenceModel":
        repository = listing.repository
        network = next((file for file in NETWORKS if file in listing.files), None)
        if network is None or TOKENIZER not in listing.files:
            raise InputError(
                f"the encoder {repository.name} must be a sentence model in ONNX form, with {TOKENIZER} and "
                f"{NETWORKS[1]}; give as encoder= (--encoder) {CHOICES}"
            )
        _load.cache_clear()  # a folder's files may have changed
        runner = _load(repository, network)
        return cls(
            name=repository.name,
            revision=repository.revision,
            network=network,
            checksum=runner.checksum,
            width=runner.token_vectors(runner.tokens("a")).shape[1],
            most_tokens=listing.settings(LENGTH).get("max_seq_length") or USUAL_TOKENS,
            takes_first_token=bool(listing.settings(POOLING).get("pooling_mode_cls_token")),
        )

    def prepare(self) -> None:
        self._runner()

    def embed(self, passages: Sequence[Any]) -> np.ndarray:
        runner = self._runner()
        vectors = np.empty((len(passages), self.width), np.float32)
        for row, passage in enumerate(passages):
            total = self._weighted_vector(runner, passage)
            vectors[row] = total / (np.linalg.norm(total) or 1)
        return vectors

    def agrees_with(self, other: Encoder) -> bool:
        return isinstance(other, SentenceModel) and self._behaviour() == other._behaviour()

    def __str__(self) -> str:
        return self.name if self.revision is None else f"{self.name}@{self.revision[:7]}"

    def _behaviour(self) -> tuple[str, int, bool]:
        return self.checksum, self.most_tokens, self.takes_first_token

    def _weighted_vector(self, runner: "Runner", text: str) -> np.ndarray:
        """Times its number of tokens. A text that the model can't take at once is the sum of its halves."""
        tokens = runner.tokens(text)
        if len(tokens) > self.most_tokens and len(text) > 1:
            middle = len(text) // 2
            cut = text.rfind(" ", middle // 2, middle) + 1 or middle
            return self._weighted_vector(runner, text[:cut]) + self._weighted_vector(runner, text[cut:])
        vectors = runner.token_vectors(tokens)
        return len(tokens) * (vectors[0] if self.takes_first_token else vectors.mean(axis=0))

    def _runner(self) -> "Runner":
        if self.revision is None and not Path(self.name).is_dir():
            raise InputError(f"the encoder's folder {self.name} is gone; give its new place as encoder= (--encoder)")
        with _loading:
            runner = _load(Repository(self.name, self.revision), self.network)
        if runner.checksum != self.checksum:
            raise InputError(f"the files of the encoder {self} have changed, so its vectors wouldn't be the same")
        return runner

    def _to_fields(self) -> dict[str, Any]:
        return asdict(self)


DEFAULT_MODEL = SentenceModel(
    name="Xenova/all-MiniLM-L6-v2",
    revision="751bff37182d3f1213fa05d7196b954e230abad9",
    network="onnx/model_quantized.onnx",  # three times as fast as the float network, at a cosine of 0.99 to it
    checksum="cb5c87937e5faa00b3a711310293d0308c03d218317aa76a63d91c763c8d42a7",
    width=384,
    most_tokens=USUAL_TOKENS,
    takes_first_token=False,
)


class Runner:
    """A tokenizer and a network in memory. All threads of a process share one."""

    def __init__(self, tokenizer: bytes, network: Path) -> None:
        onnxruntime = require("onnxruntime", EXTRA)
        with network.open("rb") as file:
            self.checksum = hashlib.file_digest(file, lambda: hashlib.sha256(tokenizer)).hexdigest()

        whole_texts = json.loads(tokenizer) | {"padding": None, "truncation": None}
        built = require("tokenizers", EXTRA).Tokenizer.from_str(json.dumps(whole_texts))
        self._tokenizer = built.compile() if hasattr(built, "compile") else built  # tokenizers 1.0 added this step

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Dask supplies the threads
        self._session = onnxruntime.InferenceSession(str(network), options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def token_vectors(self, tokens: list[int]) -> np.ndarray:
        """A row for each token, or a single row if the network pools them itself."""
        ids = np.array([tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (output,) = self._session.run([self._output], {name: inputs[name] for name in self._inputs if name in inputs})
        return np.atleast_2d(output[0])


@functools.lru_cache(maxsize=2)
def _load(repository: Repository, network: str) -> Runner:
    require("onnxruntime", EXTRA)  # before any download
    tokenizer_file = repository.get(TOKENIZER)
    network_file = repository.get(network)
    try:
        return Runner(tokenizer_file.read_bytes(), network_file)
    except DaskMIMLError:
        raise
    except Exception as error:  # onnxruntime and tokenizers raise types of their own
        raise InputError(f"the encoder {repository.name} can't be loaded: {error}") from error

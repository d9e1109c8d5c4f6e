"""A store beside a plain model of it, through random ingests, appends, annotations, overwrites and kills."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import tags, write

import daskmiml as dm
from daskmiml.storage import arrays, files, records, writer

LABELS = ["sea", "sky", "sand", "none"]


class PlainStore:
    def __init__(self):
        self.instances = {}  # by bag id
        self.labels = {}
        self.earlier = []  # what an undo goes back to, the latest last

    def state(self):
        return [(bag, rows, self.labels[bag]) for bag, rows in self.instances.items()]


def state_of(bags):
    rows = np.split(np.asarray(bags.instances), bags.offsets[1:-1])
    return [(bag, own.tolist(), labels) for (bag, labels), own in zip(tags(bags).items(), rows, strict=True)]


class Steps:
    """Each changes the plain store, and returns the call that does the same to the real one."""

    def __init__(self, rng):
        self.rng = rng
        self.n_made = 0

    def some_labels(self):
        return "|".join(sorted(self.rng.choice(LABELS, self.rng.integers(1, 3), replace=False)))

    def new_bags(self, plain, ids):
        dtype = self.rng.choice(["f4", "f8"])
        parts = [self.rng.normal(size=(self.rng.integers(1, 5), 2)).astype(dtype) for _ in ids]
        labels = [self.some_labels() if place == 0 or self.rng.random() < 0.6 else None for place in range(len(ids))]
        plain.instances.update(zip(ids, (part.tolist() for part in parts), strict=True))
        plain.labels.update(zip(ids, labels, strict=True))
        return dm.Bags.from_list(parts, labels, ids=ids)

    def new_ids(self):
        first = self.n_made
        self.n_made += self.rng.integers(1, 8)
        return [f"b{number}" for number in range(first, self.n_made)]

    def append(self, plain):
        bags = self.new_bags(plain, self.new_ids())
        return lambda: dm.ingest(bags, "store", append=True)

    def overwrite(self, plain):
        kept = [bag for bag in plain.instances if bag == "b0" or self.rng.random() < 0.5]
        plain.earlier += [plain.labels] if plain.labels else []
        plain.instances = {}
        plain.labels = {}
        bags = self.new_bags(plain, kept + self.new_ids())
        return lambda: dm.ingest(bags, "store", overwrite=True)

    def annotate(self, plain):
        fixes = {str(bag): self.some_labels() for bag in self.rng.choice(list(plain.labels), 3)}
        if plain.labels | fixes != plain.labels:
            plain.earlier.append(plain.labels)
        plain.labels = plain.labels | fixes
        return lambda: dm.annotate("store", fixes)

    def undo(self, plain):
        if not plain.earlier:
            return self.annotate(plain)
        earlier = plain.earlier.pop()
        plain.labels = {bag: earlier.get(bag, labels) for bag, labels in plain.labels.items()}
        return lambda: dm.annotate("store", undo=True)


def run_and_kill(call, rng, monkeypatch):
    """Leave the folder as it was at one of the call's writes or removals, with no chance to tidy up."""
    moments = []
    replacing = files._replacing
    remove_tree = records.remove_tree

    def note_the_moment():
        moments.append(None)
        if rng.random() < 1 / len(moments):  # so that each is as likely to be the last
            shutil.rmtree("killed", ignore_errors=True)
            shutil.copytree("store", "killed")

    with monkeypatch.context() as patch, arrays.zarr.config.set({"async.concurrency": 1}):
        patch.setattr(files, "_replacing", lambda *given, **options: note_the_moment() or replacing(*given, **options))
        patch.setattr(records, "remove_tree", lambda place: note_the_moment() or remove_tree(place))
        call()
    shutil.rmtree("store")
    Path("killed").rename("store")


@pytest.mark.parametrize("seed", range(5))
def test_a_store_follows_its_plain_model(seed, here, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 100)
    monkeypatch.setattr(writer, "CHUNK_BYTES", 100)
    monkeypatch.setattr(writer, "STREAMED_CHUNK_BYTES", 100)
    rng = np.random.default_rng(seed)
    steps = Steps(rng)
    plain = PlainStore()
    steps.overwrite(plain)()
    write("store/offsets.2/mine.txt", "mine")
    for _ in range(25):
        name = rng.choice(["append", "append", "annotate", "annotate", "undo", "overwrite"])
        opened = dm.read("store")
        changed = copy.deepcopy(plain)
        call = getattr(steps, name)(changed)
        if rng.random() < 0.4:
            generation = records.read_record(here / "store")["generation"]
            run_and_kill(call, rng, monkeypatch)
            has_happened = records.read_record(here / "store")["generation"] > generation
        else:
            call()
            has_happened = True
        if name != "overwrite":
            assert state_of(opened) == plain.state()
        plain = changed if has_happened else plain
        assert state_of(dm.read("store")) == plain.state()

    steps.annotate(plain)()
    listed = {entry["path"] for entry in records.read_record(here / "store")["arrays"].values()}
    assert {path.name for path in Path("store").iterdir()} - listed == {"zarr.json", ".lock", "offsets.2"}
    assert Path("store/offsets.2/mine.txt").read_text() == "mine"

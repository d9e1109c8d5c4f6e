import os
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest
from distributed import Client, LocalCluster

import daskmiml as dm
from daskmiml.cli import main
from daskmiml.text.sentence_model import DEFAULT_MODEL

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def topical_bags(n_bags=120, n_features=6, n_labels=3, hidden=0.4, seed=0, largest=5):
    """Ragged bags whose instances lie round their labels' centres. Returns the bags and all their labels."""
    rng = np.random.default_rng(seed)
    offsets = np.r_[0, np.cumsum(rng.integers(1, largest + 1, n_bags))]
    topics = rng.integers(max(n_labels, 2), size=offsets[-1])
    centres = 4 * np.random.default_rng(99).normal(size=(max(n_labels, 2), n_features))
    instances = (centres[topics] + rng.normal(size=(len(topics), n_features))).astype(np.float32)
    truth = np.maximum.reduceat(np.eye(len(centres))[topics], offsets[:-1])[:, :n_labels]
    shown = np.where((rng.random(n_bags) < hidden)[:, None], np.nan, truth)
    return dm.Bags.from_arrays(instances, offsets, shown), truth


TOPICS = {
    "sport": "goal match striker referee league penalty stadium coach",
    "money": "bank shares loan investors market profit bonds dividend",
    "weather": "rain storm snow forecast wind floods frost thunder",
}
FILLER = "the of and people said today after about town report later some week many there which new old"


def topical_texts(n_texts=90, seed=0, topics=TOPICS):
    """Documents of three sentences, of which one or two are on a topic. Returns them and their topics."""
    rng = np.random.default_rng(seed)

    def sentence(keywords=""):
        words = [*rng.choice(FILLER.split(), 14), *rng.choice((keywords or FILLER).split(), 3)]
        return " ".join(rng.permutation(words)).capitalize() + "."

    labels = [sorted(set(rng.choice(list(topics), 2 if row % 4 == 0 else 1).tolist())) for row in range(n_texts)]
    sentences = [[*(sentence(topics[name]) for name in own), sentence(), sentence()][:3] for own in labels]
    return [" ".join(rng.permutation(own)) for own in sentences], labels


def as_list(bags):
    return np.split(np.asarray(bags.instances), bags.offsets[1:-1])


def assert_same_bags(a, b, instance_ids=True):
    np.testing.assert_array_equal(np.asarray(a.instances), np.asarray(b.instances))
    np.testing.assert_array_equal(a.offsets, b.offsets)
    np.testing.assert_array_equal(np.asarray(a.labels), np.asarray(b.labels))
    assert (a.label_names, a.ids.tolist()) == (b.label_names, b.ids.tolist())
    assert not instance_ids or a.instance_ids.tolist() == b.instance_ids.tolist()


def tags(bags):
    """Each bag's labels by its id, as one text: "a|b", with "?c" for an unknown one; None if it is unlabelled."""

    def text(row):
        named = sorted(zip(bags.label_names, row, strict=True))
        return "|".join(name if cell == 1 else f"?{name}" for name, cell in named if cell != 0)

    rows = zip(bags.ids.tolist(), np.asarray(bags.labels), bags.labelled, strict=True)
    return {bag: text(row) if is_labelled else None for bag, row, is_labelled in rows}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return path


def with_ids(ids, labels=None, seed=0, **options):
    """Bags of one instance."""
    instances = np.random.default_rng(seed).normal(size=(len(ids), 2))
    return dm.Bags.from_arrays(instances, np.arange(len(ids) + 1), labels, ids=list(ids), **options)


def block_rows(rows):
    return dask.config.set({"daskmiml.block-rows": rows})


@pytest.fixture(scope="session")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(scope="session")
def _default_encoder():
    """Fetched beforehand, since the hub prints its progress where `run` expects nothing."""
    DEFAULT_MODEL.prepare()


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets aren't beside the project")
    return SHARED_DATA


@pytest.fixture
def run(capsys):
    """Run a command; return what it printed."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert printed.err == ""
        return printed.out

    return run


@pytest.fixture
def refused(capsys):
    """Run a command that must fail; return its one line."""

    def refused(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        (line,) = capsys.readouterr().err.splitlines()
        assert stop.value.code
        return line

    return refused


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The file system of a moto server on loopback, with an empty bucket called data."""
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_ENDPOINT_URL": s3_server,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    files = fsspec.filesystem("s3", use_listings_cache=False)
    files.makedirs("data", exist_ok=True)
    for path in files.find("data"):
        files.rm_file(path)
    return files

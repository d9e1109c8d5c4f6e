"""It runs where Dask and Python do. Each place gets a process of its own, so that a hang is only a failure."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import distributed.system
import numpy as np
import psutil
import pytest
from conftest import topical_bags

import daskmiml as dm
from daskmiml.runtime import machine, resources

PROGRAM = """
import numpy as np, daskmiml as dm
from distributed import Client, LocalCluster
x = np.random.default_rng(0).random((200, 4))
y = np.eye(2)[np.arange(200) % 2]
local = dict(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

def scores(_=None):
    return dm.MarkovMIML.paper().fit(x, y).decision_function(x)

def in_a_fork():
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(scores)

if __name__ == "__main__":
    expected = scores()
{}
    np.testing.assert_allclose(got, expected, rtol=1e-4)
"""
PLACES = {
    "every thread of a cluster": """
        with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
            got, _ = client.gather(client.map(scores, range(2)))
    """,
    "every thread of Dask's own pool": """
        import dask
        got, *_ = dask.compute(*map(dask.delayed(scores), range(4)), num_workers=2)
    """,
    "an adaptive cluster without a worker": """
        with LocalCluster(n_workers=0, **local) as cluster, Client(cluster):
            cluster.adapt(minimum=0, maximum=1, interval="200ms")
            got = scores()
    """,
    "a fork, with and without a client": """
        with dm.scratch("room"):
            scores()
            np.testing.assert_allclose(in_a_fork(), expected, rtol=1e-4)
        with LocalCluster(n_workers=1, **local) as cluster, Client(cluster):
            got = in_a_fork()
    """,
}


@pytest.mark.parametrize("place", PLACES)
def test_the_same_scores_in(place, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM.format(textwrap.indent(textwrap.dedent(PLACES[place]), "    ")))
    job = psutil.Popen([sys.executable, "program.py"], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        errors = job.communicate(timeout=180)[1]
    except subprocess.TimeoutExpired:
        for process in [*job.children(recursive=True), job]:
            process.kill()
        raise
    assert job.returncode == 0, errors


def test_memory_is_budgeted_within_a_containers_limit(monkeypatch):
    monkeypatch.setattr(distributed.system, "MEMORY_LIMIT", 10**9)
    assert resources.memory_per_thread() * resources.thread_count() < 10**9 - resources.IMPORT_BYTES
    assert machine.available_memory() < 10**9
    with pytest.raises(dm.InputError, match="but the limit is"):
        resources.require_memory(10**9, "this")


def test_threads_take_turns_on_a_stream_model():
    model = dm.MuPND(n_trees=10).fit(topical_bags(hidden=0, largest=1)[0])
    batches = [topical_bags(60, n_labels=5, largest=1, seed=seed)[0].instances for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.process, batches))
    assert sorted(np.concatenate([result.ids for result in results]).astype(int)) == list(range(960))
    assert model.n_seen_ == 960
    assert sorted(name for result in results for name in result.discovered) == sorted(model.discoveries_)

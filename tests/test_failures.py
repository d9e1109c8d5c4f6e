"""Real worker processes, and what goes wrong with them and with disks."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import block_rows, topical_bags
from distributed import Client, LocalCluster, Status

import daskmiml as dm
from daskmiml.errors import ClusterError
from daskmiml.graph import approximate
from daskmiml.runtime.progress import reporting_to
from daskmiml.runtime.tasks import compute, share, task
from daskmiml.storage import arrays, scratch

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
WALK = "--method", "paper", "--search", "approximate"


@pytest.fixture
def store(tmp_path):
    topical_bags(1500)[0].to_zarr(tmp_path / "store")
    return tmp_path / "store"


def start(*arguments, **options):
    command = [sys.executable, "-m", "daskmiml", *map(str, arguments)]
    environment = {**os.environ, "DASK_DASKMIML__BLOCK_ROWS": "150"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(job, folder, pattern):
    while not list(folder.glob(pattern)):
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.01)


@contextmanager
def replacing_lost_workers(cluster):
    """As a batch system does. With short timeouts a busy worker may close itself, and then its nanny ends too."""
    ended = threading.Event()

    def replace():
        while not ended.wait(0.5):
            if all(nanny.status == Status.closed for nanny in list(cluster.workers.values())):
                cluster.scale(len(cluster.worker_spec) + 2)
                ended.wait(5)  # while those start

    thread = threading.Thread(target=replace)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def test_a_worker_killed_in_each_stage_changes_nothing(store, tmp_path):
    bags, killed = dm.read(store), []
    models = dm.MarkovMIML.paper(search="approximate"), dm.AutoMIML(n_landmarks=50, walk=False)
    expected = [model.fit(bags).scores_ for model in models]
    impatient = dask.config.set(
        {"distributed.comm.timeouts.connect": "2s", "distributed.scheduler.allowed-failures": 20}
    )
    with (
        impatient,
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as cluster,
        Client(cluster),
        replacing_lost_workers(cluster),
    ):

        def kill(stage, done, total):
            # A nanny gives up for good on a worker that dies while it is still starting.
            nannies = list(cluster.workers.values())
            started = [nanny for nanny in nannies if nanny.process and nanny.process.status == Status.running]
            pids = [nanny.pid for nanny in started if nanny.pid and psutil.pid_exists(nanny.pid)]
            if stage not in killed and pids:
                killed.append(stage)
                os.kill(pids[len(killed) % len(pids)], signal.SIGKILL)

        with reporting_to(kill), block_rows(1200), dm.scratch(tmp_path / "scratch"):
            for model, scores in zip(models, expected, strict=True):
                np.testing.assert_allclose(model.fit(bags).scores_, scores, atol=2e-3 * scores.max())
    assert {"Laying out cells", "Searching neighbours", "Linking bags", "Spreading labels", "Fitting members"} <= set(
        killed
    )


def test_a_killed_driver_resumes_with_another_memory_limit(run, store, tmp_path):
    run("rank", store, "--out", tmp_path / "whole.csv", *WALK)
    command = "rank", store, "--out", tmp_path / "out.csv", *WALK, "--scratch", tmp_path / "scratch", "--workers", 2
    with start(*command, "--memory-limit", "750MB", start_new_session=True) as job:
        wait_for(job, tmp_path, "scratch/*/neighbors*/*.npz")
        os.killpg(job.pid, signal.SIGKILL)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("scratch/*/*/*.npz")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "_remove_stage", lambda _: None)
        run(*command, "--memory-limit", "1GB")
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "whole.csv"), rtol=1e-4)
    run(*command[:-2], "--overwrite")
    assert not list((tmp_path / "scratch").iterdir())


def test_ctrl_c_stops_the_workers(store, tmp_path):
    command = "rank", store, "--out", tmp_path / "out.csv", *WALK, "--scratch", tmp_path / "scratch", "--workers", 2
    # A shell's background job inherits an ignored SIGINT.
    with start(
        *command, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as job:
        wait_for(job, tmp_path, "scratch/*/*/*.npz")
        children = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, signal.SIGINT)
        assert "Traceback" not in job.communicate(timeout=60)[1]
    assert job.returncode == 130
    assert not [child for child in psutil.wait_procs(children, 5)[1] if child.status() != "zombie"]
    assert not (tmp_path / "out.csv").exists()


def test_the_cache_serves_new_labels_but_never_other_data_or_settings(store, tmp_path, monkeypatch):
    searched, search = [], approximate._search_block
    monkeypatch.setattr(approximate, "_search_block", lambda *a: searched.append(1) or search(*a))
    bags = dm.read(store)

    def searches(bags, **settings):
        searched.clear()
        with dm.scratch(cache=tmp_path / "cache"):
            scores = dm.MarkovMIML.paper(search="approximate", **settings).fit(bags).scores_
        count = len(searched)
        np.testing.assert_allclose(
            scores, dm.MarkovMIML.paper(search="approximate", **settings).fit(bags).scores_, rtol=1e-4
        )
        return count

    assert searches(bags)
    assert not searches(bags.with_labels(bags.labels[:, ::-1]))
    assert searches(bags, n_neighbors=9)
    assert searches(topical_bags(1500, seed=1)[0].to_zarr(store, overwrite=True))
    for chunk in tmp_path.glob("cache/neighbors*/array/c/0/0"):
        chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(dm.StoreError, match="array/c/0/0 is damaged"):
        searches(dm.read(store))


def test_too_little_memory_or_disk_is_refused_at_the_start(refused, store, tmp_path, monkeypatch):
    message = refused("rank", store, "--out", tmp_path / "out.csv", "--workers", 1, "--memory-limit", "360MB")
    assert "needs" in message
    assert "but the limit is 343" in message
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
    assert "of disk, but" in refused("rank", store, "--out", tmp_path / "out.csv", *WALK, "--scratch", tmp_path / "s")


def test_a_full_disk_is_named_and_leaves_no_result(refused, store, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(arrays.zarr.Array, "__setitem__", full)
    message = refused("rank", store, "--out", tmp_path / "out.csv", *WALK, "--scratch", tmp_path / "scratch")
    assert f"can't write {tmp_path}/scratch" in message
    assert not (tmp_path / "out.csv").exists()


def test_unfit_workers_are_reported_at_once(cluster, store, tmp_path):
    def set_version(version):
        sys.modules["daskmiml"].__version__ = version

    with Client(cluster) as client:
        client.run(exec, "import daskmiml")
        client.run(set_version, "0.0.1")
        try:
            with pytest.raises(ClusterError, match=r"has daskmiml 0\.0\.1"):
                dm.MarkovMIML().fit(dm.read(store))
        finally:
            client.run(set_version, dm.__version__)
        # This path means another folder in each process.
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)
            with pytest.raises(ClusterError, match="can't see /proc/self/cwd/store"):
                dm.MarkovMIML().fit(dm.read("/proc/self/cwd/store"))
            with pytest.raises(ClusterError, match="can't see /proc/self/cwd/room"), dm.scratch("/proc/self/cwd/room"):
                dm.MarkovMIML().fit(dm.read(store))


def test_a_cluster_started_by_hand_whose_worker_comes_late(run, store, tmp_path):
    program, file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    loopback = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    started = [subprocess.Popen([*program, "scheduler", *loopback, "--port", "0"], stderr=subprocess.DEVNULL)]
    late = threading.Timer(
        1, lambda: started.append(subprocess.Popen([*program, "worker", *loopback], stderr=subprocess.DEVNULL))
    )
    try:
        while not (file.exists() and file.read_text().endswith("}")):
            assert started[0].poll() is None
            time.sleep(0.05)
        late.start()
        assert "Ranked" in run(
            "rank", store, "--out", tmp_path / "out.csv", "--method", "paper", "--scheduler-file", file
        )
    finally:
        late.cancel()
        for process in started[::-1]:
            process.terminate()
            process.wait(30)


def test_a_task_holds_on_to_the_kept_results_in_its_lists(client):
    total = task(sum, [task(len, share([0] * count, 2)) for count in (1, 2)])
    time.sleep(0.2)  # long enough for anything that was let go to be forgotten
    assert compute([total]) == [3]

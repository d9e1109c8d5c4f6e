import html.parser
import os
import shutil
import subprocess

import numpy as np
import pytest
from conftest import as_list, topical_bags
from scipy.spatial.distance import directed_hausdorff

import daskmiml as dm
from daskmiml.baselines import base
from daskmiml.kernels.hausdorff import hausdorff

NASTY = '<script>document.title="x"</script>$\\frac{$ & "'


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def page(run, tmp_path):
    bags, truth = topical_bags(60, hidden=0)
    truth[:6] = np.roll(truth[:6], 1, axis=1)
    labels, names = np.pad(truth, ((0, 0), (0, 1997))), [NASTY, *map(str, range(1999))]
    ids = [f"<b>{row}" for row in range(60)]
    np.savez(
        tmp_path / "a.npz", instances=bags.instances, offsets=bags.offsets, labels=labels, label_names=names, ids=ids
    )
    run("evaluate", tmp_path / "a.npz", "--method", "paper,mimlknn", "--folds", 2, "--report", tmp_path / "a.html")
    return tmp_path / "a.html"


def test_a_report_is_self_contained_and_users_text_stays_text(page):
    parsed = Page(page.read_text())
    assert len(parsed.sources) == 4
    assert all(source.startswith("data:image/") for source in parsed.sources)
    assert not {"script", "b", "link"} & set(parsed.tags)
    assert NASTY in parsed.texts
    assert any(text.startswith("<b>") for text in parsed.texts)
    assert parsed.tags.count("tr") > 2000


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium isn't installed")
def test_chromium_shows_it(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), *as_root, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    shown = Page(subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout)
    assert "script" not in shown.tags
    assert {NASTY, "Calibration", "Worst-ranked bags: mimlknn"} <= set(shown.texts)


def test_hausdorff_matches_scipy():
    a, b = topical_bags(9)[0], topical_bags(7, seed=1)[0]
    expected = [[max(directed_hausdorff(x, y)[0], directed_hausdorff(y, x)[0]) for y in as_list(b)] for x in as_list(a)]
    np.testing.assert_allclose(hausdorff(a.instances, a.offsets, b.instances, b.offsets), expected, rtol=1e-5)


def test_ml_knn_by_hand():
    """With k = 1, each of 0, 1, 10 and 11 has a neighbour of its own kind, which can't be itself."""
    model = dm.baselines.MIMLkNN(n_neighbors=1, medoid_share=1, scaling="none").fit(
        [[0.0], [1], [10], [11]], [[1], [1], [0], [0]]
    )
    np.testing.assert_allclose(model.decision_function([[0.4], [10.4]]), [[0.75], [0.25]])


def test_methods_are_compared_on_the_same_folds_on_workers_too(request):
    bags, models = topical_bags()[0], {"svm": dm.baselines.MIMLSVM(), "walk": dm.MarkovMIML.paper()}
    expected = dm.evaluate(models["svm"], bags, 3).mean
    request.getfixturevalue("client")
    results = dm.compare(models, bags, 3)
    assert results["svm"].mean == pytest.approx(expected)
    positives = [[fold.tally.outcomes[[0, 2]].sum(axis=0) for fold in result.folds] for result in results.values()]
    np.testing.assert_array_equal(*positives)


def test_baselines_refuse_too_much(monkeypatch):
    monkeypatch.setattr(base, "MOST_BAGS", 10)
    with pytest.raises(dm.InputError, match="M3MIML works in memory"):
        dm.baselines.M3MIML().fit(topical_bags()[0])

"""Figures that stand for the whole corpus where a model picked the labelled bags, and the learning curve."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score

import daskmiml as dm
from daskmiml.scoring import weighting

N_BAGS = 2000


def quick_model():
    return dm.AutoMIML(n_landmarks=50, walk=False)


def two_labels(seed):
    """Two labels that are unsure near zero. Returns the unlabelled bags and their labels."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(N_BAGS, 2))
    truth = rng.random((N_BAGS, 2)) < expit(6 * x)
    return dm.Bags.from_arrays(x, np.arange(N_BAGS + 1), label_names=["sea", "sky"]), truth.astype(int)


@pytest.fixture(scope="module")
def corpus():
    return two_labels(seed=0)


def with_hard_ones(corpus, n_random=80, n_suggested=220):
    bags, truth = corpus
    chosen = np.full(N_BAGS, "", object)
    chosen[:n_random] = "random"
    chosen[n_random + np.argsort(np.abs(bags.instances[n_random:]).min(axis=1))[:n_suggested]] = "suggested"
    return bags.with_labels(truth, chosen != "", chosen=chosen)


@pytest.mark.parametrize("make", [quick_model, dm.baselines.MIMLkNN])
def test_hard_bags_do_not_lower_the_estimate(corpus, make):
    bags = with_hard_ones(corpus)
    new_bags, new_truth = two_labels(seed=1)
    true_f1 = f1_score(new_truth, make().fit(bags).predict(new_bags), average="micro")
    result = dm.evaluate(make(), bags, folds=4)
    cells = result.predictions().to_pandas()
    assert f1_score(cells.truth, cells.predicted) < true_f1 - 0.06
    assert result.mean["micro_f1"] == pytest.approx(true_f1, abs=0.04)
    assert result.micro_f1.value == pytest.approx(result.mean["micro_f1"])
    assert result.micro_f1.low < true_f1 < result.micro_f1.high
    assert (result.sampling.n_fair, result.sampling.n_suggested) == (80, 220)
    assert result.baseline.sampling.n_fair == 80
    sea = result.per_label["sea"]
    assert 80 <= sea.n_positive + sea.n_negative < 105  # 80 of 1,780 is the share, so about 10 suggested bags


def test_a_corpus_without_suggestions_or_labelled_whole_needs_no_weights(corpus):
    bags = with_hard_ones(corpus, 20, 40)
    for plain in (bags[bags.labelled], bags.with_labels(bags.labels, chosen="random")[:300]):
        assert dm.evaluate(dm.MarkovMIML.paper(), plain, folds=2, baseline=False).sampling is None


def test_the_random_bags_overrule_suggested_ones_that_mislead():
    """The suggested bags err three times as often, and nothing in their scores shows it."""
    rng = np.random.default_rng(0)
    is_suggested = np.arange(1000) >= 300
    bags = dm.Bags.from_arrays(np.zeros((20_000, 1)), np.arange(20_001))
    chosen = np.where(np.arange(20_000) < 300, "random", "suggested")
    labels = bags.with_labels(np.ones((20_000, 1)), np.arange(20_000) < 1000, chosen=chosen).labels
    judged = weighting.Judged(rng.random((1000, 4)), n_errors=rng.random(1000) < np.where(is_suggested, 0.6, 0.2))
    weights = weighting.bag_weights(labels, np.arange(1000), judged, rng.random((500, 4)))
    true_share = 0.2 + 0.4 * 700 / 20_000
    assert np.average(judged.n_errors, weights=weights) == pytest.approx(true_share, abs=0.04)


def test_probabilities_follow_the_corpus_and_not_the_suggested_bags(corpus):
    bags, truth = corpus
    # Bags that were suggested for a label that they turned out to have.
    chosen = np.where(np.arange(N_BAGS) < 150, "random", "suggested")
    noisy = np.where(np.random.default_rng(1).random(truth.shape) < 0.5, 0, truth)
    is_labelled = (chosen == "random") | noisy.all(axis=1)
    recorded = bags.with_labels(noisy, is_labelled, chosen=chosen)
    plain = bags.with_labels(noisy, is_labelled)
    errors = [abs(quick_model().fit(each).predict_proba(bags).mean() - noisy.mean()) for each in (recorded, plain)]
    assert errors[0] < errors[1] / 2


def test_nothing_is_promised_without_random_bags(corpus):
    bags = with_hard_ones(corpus, n_random=4, n_suggested=100)
    with pytest.warns(UserWarning, match="at least 6 more bags, drawn at random"):
        assert not quick_model().fit(bags).predict(bags[:50], precision=0.6).any()


def test_the_curve_shows_what_labels_and_corrections_gained(corpus, run, refused, here):
    bags, truth = corpus
    bags[:400].to_zarr("store")

    def annotate(rows, cells):
        names = np.array(bags.label_names)
        dm.annotate("store", {str(row): names[cells[row] == 1].tolist() for row in rows}, empty="negative")

    annotate([int(truth.any(axis=1).argmax())], truth)  # too little for its own fold
    annotate(range(60), 1 - truth)
    annotate(range(60, 100), 1 - truth)
    dm.annotate("store", undo=True)
    annotate(range(60), truth)
    annotate(range(60, 120), truth)
    curve = dm.learning_curve(dm.MarkovMIML.paper(), "store", folds=3)
    assert [(point.revision, point.n_labelled) for point in curve] == [(4, 60), (5, 60), (6, 120)]
    wrong, corrected, last = (point.result for point in curve)
    assert wrong.micro_f1.high < corrected.micro_f1.low
    assert last.mean == dm.evaluate(dm.MarkovMIML.paper(), dm.read("store"), folds=3, baseline=False).mean
    assert str(last.micro_f1) in repr(curve)

    command = ["evaluate", "store", "--method", "paper", "--folds", 3, "--no-baseline", "--curve"]
    points = json.loads(run(*command, "--json"))["paper"]["curve"]
    assert [point["micro_f1"]["value"] for point in points] == [point.result.micro_f1.value for point in curve]
    assert str(wrong.micro_f1) in run(*command, "--report", "page.html")
    assert "Learning curve: paper" in Path("page.html").read_text()
    assert "no option for reading" in refused(*command, "--labels", "other.csv")


def test_the_commands_say_how_bags_were_chosen(corpus, run, here):
    with_hard_ones(corpus, 30, 50).to_zarr("store")
    assert "50 suggested, 30 random" in run("history", "store")
    said = run("evaluate", "store", "--method", "paper", "--folds", 2, "--report", "page.html")
    for text in (said, Path("page.html").read_text()):
        assert "50 of the 80 tested bags were suggested" in text

"""Which bags to label next, and which given labels to doubt."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import block_rows, topical_bags, topical_texts

import daskmiml as dm
from daskmiml.kernels.variance import Posterior
from daskmiml.workflows import suggesting
from daskmiml.workflows.suggesting import plan_round

RARE = "The volcano erupted, and lava covered the island"


def singles(instances, labels=None, **options):
    return dm.Bags.from_arrays(instances, np.arange(len(instances) + 1), labels, **options)


def random_rows(bags, rows):
    """Those of the last suggested rows that their labels would record as random."""
    labelled = bags.with_labels([["any"] if row in rows else None for row in range(len(bags))])
    return np.flatnonzero(labelled.labels.chosen == "random")


def made_up_texts(count, seed=0):
    rng = np.random.default_rng(seed)
    words = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (2000, 6))]
    return [" ".join(rng.choice(words, 30)) for _ in range(count)]


@pytest.fixture
def small_pools(monkeypatch):
    monkeypatch.setattr(suggesting, "SAMPLE_BAGS", 30)
    monkeypatch.setattr(suggesting, "SMALLEST_POOL", 30)


def test_gains_are_the_variance_that_a_refit_takes_from_the_others():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(12, 5))
    observed = rng.normal(size=(3, 5))
    weights = rng.random(12)

    def variances(seen):
        return np.diag(features @ np.linalg.inv(np.eye(5) + seen.T @ seen / 0.5) @ features.T)

    posterior = Posterior(features, observed, weights, noise=0.5)
    for point in (4, 7, 0):
        drops = np.array([variances(observed) - variances(np.vstack([observed, row])) for row in features])
        np.fill_diagonal(drops, 0)
        np.testing.assert_allclose(posterior.gains(), drops @ weights, rtol=1e-6)
        posterior.observe(point)
        observed = np.vstack([observed, features[point]])


def test_without_labels_every_cluster_is_covered_however_small():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(8), [400, 100, 20, 15, 10, 10, 8, 8])
    bags = singles(4 * rng.normal(size=(8, 12))[clusters] + rng.normal(size=(len(clusters), 12)))
    assert set(clusters[dm.suggest(bags, 15)]) == set(range(8))


def test_suggestions_lie_near_the_boundary():
    instances = np.random.default_rng(0).normal(size=(500, 3))
    bags = singles(instances, instances[:, :1] > 0, labelled=np.arange(500) < 80)
    plan = plan_round(bags, 20)
    suggested = plan.rows[np.array(plan.chosen_by) == "suggested"]
    assert len(suggested) == 16
    assert not bags.labelled[plan.rows].any()
    assert np.abs(instances[suggested, 0]).mean() < 0.4 * np.abs(instances[:, 0]).mean()


def test_the_random_share_is_uniform_and_recorded():
    bags = singles(np.random.default_rng(0).normal(size=(20, 6)) * np.geomspace(0.5, 5, 20)[:, None])
    drawn = np.concatenate([random_rows(bags, dm.suggest(bags, 10, seed)) for seed in range(60)])
    assert len(drawn) == 120
    assert np.bincount(drawn // 5).min() >= 18  # of 30 expected, from the central bags to the outliers


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_no_copy_of_a_picked_or_labelled_bag_is_offered(noise):
    rng = np.random.default_rng(0)
    originals = np.tile(np.arange(30), 3)
    instances = rng.normal(size=(30, 4, 8))[originals] + noise * rng.normal(size=(90, 4, 8))
    bags = dm.Bags.from_list(list(instances), np.zeros((90, 1)), labelled=np.arange(90) < 5)
    assert sorted(originals[dm.suggest(bags, 90)]) == list(range(5, 30))


def test_a_huge_family_of_near_copies_is_offered_once():
    rng = np.random.default_rng(0)
    instances = np.vstack([rng.normal(size=8) + 0.01 * rng.normal(size=(200, 8)), rng.normal(size=(100, 8))])
    assert (dm.suggest(singles(instances), 30) < 200).sum() == 1


def test_edited_documents_count_as_copies_across_pools(small_pools):
    texts = made_up_texts(25)
    edited = [f"{text} {ending}" for ending in ("", "updated", "by our staff") for text in texts]
    bags = dm.Bags.from_texts(edited, np.zeros((75, 1)), labelled=np.arange(75) < 4, encoder="words")
    assert sorted(dm.suggest(bags, 75) % 25) == list(range(4, 25))


def test_a_label_that_is_only_named_is_found_beyond_the_pool(small_pools):
    texts, topics = topical_texts(300)
    texts[217] = RARE
    names = [*sorted({name for own in topics for name in own}), "volcano"]
    bags = dm.Bags.from_texts(texts, [*topics[:20], *[None] * 280], label_names=names, encoder="words")
    with block_rows(200):
        assert all(217 in dm.suggest(bags, 5, seed) for seed in range(2))


def test_a_store_on_a_cluster_gives_the_same_rows(tmp_path, request):
    bags, _ = topical_bags(hidden=1)
    rows = dm.suggest(bags, 10)
    bags.to_zarr(tmp_path / "store")
    request.getfixturevalue("client")
    with block_rows(100):
        assert dm.suggest(tmp_path / "store", 10).tolist() == rows.tolist()
    assert dm.suggest(bags, 10, random_state=1).tolist() != rows.tolist()


@pytest.mark.parametrize(
    ("instances", "n_labelled", "count", "expected"),
    [
        (np.eye(1), 0, 3, 1),
        (np.eye(4), 4, 3, 0),
        (np.eye(4), 1, 9, 3),
        (np.eye(4), 0, 0, 0),
        (np.ones((9, 2)), 0, 3, 3),
    ],
)
def test_tiny_corpora(instances, n_labelled, count, expected):
    bags = singles(instances, np.ones((len(instances), 1)), labelled=np.arange(len(instances)) < n_labelled)
    rows = dm.suggest(bags, count)
    assert rows.dtype.kind == "i"
    assert len(set(rows)) == len(rows) == expected
    assert not bags.labelled[rows].any()


def test_bad_arguments_are_named():
    bags = singles(np.eye(4))
    with pytest.raises(dm.InputError, match="count must be a whole number"):
        dm.suggest(bags, 2.5)
    with pytest.raises(dm.InputError, match="random_state must be a whole number"):
        dm.suggest(bags, 2, random_state=-1)
    with pytest.raises(dm.InputError, match="at least two bags must have a label; got 0"):
        dm.suspect_labels(bags)


def test_a_sheet_of_documents_needs_no_scikit_learn(tmp_path):
    texts, topics = topical_texts(30)
    dm.Bags.from_texts(texts, [*topics[:15], *[None] * 15], encoder="words").to_zarr(tmp_path / "store")
    code = "import sys, daskmiml; daskmiml.write_sheet('store', 'todo.csv', 3); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_wrong_and_missing_labels_come_first():
    texts, topics = topical_texts(90)
    truth = dm.Labels.from_names(topics)
    given = np.array(truth)
    wrong = given[30].argmin()
    missing = given[50].argmax()
    given[30, wrong] = 1
    given[50, missing] = 0
    given[:10] = np.nan
    given[60, given[60].argmax()] = np.nan  # unknown isn't missing
    ids = [f"d{row}" for row in range(90)]
    bags = dm.Bags.from_texts(texts, given, ids, encoder="words", label_names=truth.names)

    plan = plan_round(bags, 0, n_suspects=2)
    suspects = sorted(suspect for own in plan.suspects for suspect in own)
    assert [(each.row, each.id, each.label, each.given) for each in suspects] == [
        (30, "d30", truth.names[wrong], True),
        (50, "d50", truth.names[missing], False),
    ]
    assert suspects[0].probability < 0.5 < suspects[1].probability
    np.testing.assert_array_equal(plan.proposed, truth[plan.rows])


def test_copies_do_not_vouch_for_each_other_and_a_lone_label_is_not_doubted():
    rng = np.random.default_rng(0)
    instances = rng.normal(size=(60, 6)) + np.repeat([0, 4], 30)[:, None]
    labels = [["low"]] * 30 + [["high"]] * 30
    instances[[31, 32]] = instances[30]
    labels[30:33] = [["low"]] * 3
    labels[5] = ["low", "lone"]
    suspects = dm.suspect_labels(singles(instances, labels), 100)
    assert {suspect.row for suspect in suspects[:6]} == {30, 31, 32}
    assert not any(suspect.label == "lone" for suspect in suspects)

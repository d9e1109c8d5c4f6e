"""Tagging raw documents from few labels, beside scikit-learn on embeddings and on TF-IDF.

    python pipelines/benchmark_documents.py CORPUS.jsonl.gz ...

Each line of a corpus has a `text` and a list of `labels`. Up to 2,500 of its documents are taken, and 50, 200 or 1,000
of those labelled. The peer is whichever is best in each case of logistic regression on the same encoder's vector for
the whole document, a linear SVM on TF-IDF, and logistic regression on both. The peers don't use the labels' names.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.svm import LinearSVC

import daskmiml as dm

N_DOCUMENTS = 2500
BUDGETS = (50, 200, 1000)
COMMON = 5  # macro AP is over the labels that so many test documents have


def load(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        documents = [json.loads(line) for line in file]
    documents = np.random.default_rng(7).permutation(documents)[:N_DOCUMENTS]
    return [each["text"] for each in documents], dm.Labels.from_names([each["labels"] for each in documents])


def measure(truth, scores):
    is_common = truth.sum(axis=0) >= COMMON
    macro = average_precision_score(truth[:, is_common], scores[:, is_common])
    return np.array([dm.metrics.average_precision(truth, scores), macro])


def peer_scores(classifier, features, shown):
    """The first rows are the labelled ones. A label that they lack ranks last."""
    scores = np.full((features.shape[0], shown.shape[1]), -20.0)
    for label in np.flatnonzero(shown.std(axis=0)):
        scores[:, label] = classifier.fit(features[: len(shown)], shown[:, label]).decision_function(features)
    return scores


def compare(path):
    texts, labels = load(path)
    truth = np.asarray(labels)
    started = time.perf_counter()
    bags = dm.Bags.from_texts(texts)
    print(f"{path.name}: {len(bags.instances) / (time.perf_counter() - started):.0f} passages a second")
    vectors = dm.Bags.from_texts([[text] for text in texts]).instances
    words = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    peers = [
        (LogisticRegression(C=30), vectors),
        (LinearSVC(), words),
        (LogisticRegression(C=30, solver="liblinear", intercept_scaling=5), sp.hstack([vectors, words], "csr")),
    ]
    for budget in BUDGETS:
        started = time.perf_counter()
        scores = dm.AutoMIML().fit(bags.with_labels(labels, np.arange(len(bags)) < budget)).scores_
        seconds = time.perf_counter() - started
        ours = measure(truth[budget:], scores[budget:])
        best = np.max([measure(truth[budget:], peer_scores(*peer, truth[:budget])[budget:]) for peer in peers], axis=0)
        cut = (ours[0] - best[0]) / (1 - best[0])
        print(
            f"{budget:6} labelled: AP {ours[0]:.3f} (peer {best[0]:.3f}), 1 - AP cut by {cut:.0%}, "
            f"macro AP {ours[1]:.3f} (peer {best[1]:.3f}), {seconds:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, nargs="+")
    for corpus in parser.parse_args().corpora:
        compare(corpus)

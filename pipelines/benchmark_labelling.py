"""Finding wrong labels, beside cleanlab; and the time of a round of labelling on a large corpus.

    python pipelines/benchmark_labelling.py suspects CORPUS.jsonl.gz ...
    python pipelines/benchmark_labelling.py round CORPUS.jsonl.gz [--documents 100000] [--encoder words]

Each line of a corpus has a `text` and a list of `labels`.

suspects  Of 1,000 labelled documents' labels, 5% are made wrong: in turn dropped, swapped for another, or joined by
          another. Each method lists as many documents as have a wrong label, and then as many as cleanlab flags.
          cleanlab gets logistic regression's cross-validated probabilities, on the same encoder's vectors, on TF-IDF
          or on both, and the best of the three counts. We must find more in all.
round     Documents are made of halves of the corpus's own, and 200 are labelled. The first fit and ranking is
          `ingest`, which embeds them, and `rank`. A round is `annotate` with 40 answers and `suggest`, and must take
          at most a fifth of that. Every command's time includes starting Python.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from benchmark_documents import load
from measuring import command
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import daskmiml as dm

N_CHECKED = 1000
WRONG_SHARE = 0.05
N_FIRST_LABELLED = 200
N_ROUNDS = 3
LARGEST_SHARE = 0.2


def with_mistakes(truth, rng):
    given = truth.copy()
    cells = rng.permutation(np.argwhere(truth))
    for number, (row, label) in enumerate(cells[: round(WRONG_SHARE * len(cells))]):
        mistake = ("dropped", "swapped", "joined")[number % 3]
        if mistake != "joined":
            given[row, label] = 0
        if mistake != "dropped":
            given[row, rng.choice(np.flatnonzero(truth[row] == 0))] = 1
    return given


def logistic_probabilities(features, given):
    probabilities = np.zeros(given.shape)
    model = LogisticRegression(C=30, solver="liblinear", intercept_scaling=5)
    for train, test in KFold(5, shuffle=True, random_state=0).split(given):
        for label in np.flatnonzero(given[train].std(axis=0)):
            model.fit(features[train], given[train, label])
            probabilities[test, label] = model.predict_proba(features[test])[:, 1]
    return probabilities


def cleanlab_list(features, given):
    """All the rows, the most doubtful first; and those that it flags."""
    from cleanlab.multilabel_classification.filter import find_label_issues
    from cleanlab.multilabel_classification.rank import get_label_quality_scores

    probabilities = logistic_probabilities(features, given)
    lists = [np.flatnonzero(row).tolist() for row in given]
    order = np.argsort(get_label_quality_scores(lists, probabilities))
    return order, np.flatnonzero(find_label_issues(lists, probabilities, n_jobs=1))


def suspects(args):
    totals = np.zeros(4, int)
    for path in args.corpora:
        texts, labels = load(path)
        texts = texts[:N_CHECKED]
        truth = labels[: len(texts)].astype(int)
        given = with_mistakes(truth, np.random.default_rng(0))
        is_wrong = (given != truth).any(axis=1)
        n_wrong = is_wrong.sum()

        bags = dm.Bags.from_texts(texts, given, label_names=labels.names, empty="negative")
        ours = list(dict.fromkeys(suspect.row for suspect in dm.suspect_labels(bags, given.size)))
        vectors = dm.Bags.from_texts([[text] for text in texts]).instances
        words = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
        peers = [cleanlab_list(features, given) for features in (vectors, words, sp.hstack([vectors, words], "csr"))]
        order, flagged = max(peers, key=lambda peer: is_wrong[peer[0][:n_wrong]].sum())
        found = [is_wrong[rows].sum() for rows in (ours[:n_wrong], order[:n_wrong], ours[: len(flagged)], flagged)]
        print(
            f"{path.name}: of {n_wrong} documents with a wrong label, a list as long has {found[0]} "
            f"(cleanlab {found[1]}), and one of {len(flagged)} has {found[2]} (cleanlab {found[3]})",
            flush=True,
        )
        totals += found
    print(f"In all: {totals[0]} against {totals[1]}, and {totals[2]} against {totals[3]}")
    return totals[0] > totals[1] and totals[2] > totals[3]


def write_large_corpus(source, path, n_documents):
    """Returns every document's labels, by its id."""
    texts, labels = load(source)
    words = [text.split() for text in texts]
    names = [set(labels.names_of(row)) for row in range(len(texts))]
    answers = {}
    with path.open("w", encoding="utf-8") as file:
        for row, (first, second) in enumerate(np.random.default_rng(0).integers(len(texts), size=(n_documents, 2))):
            text = " ".join(words[first][: len(words[first]) // 2] + words[second][len(words[second]) // 2 :])
            answers[f"d{row}"] = sorted(names[first] | names[second])
            given = answers[f"d{row}"] if row < N_FIRST_LABELLED else None
            print(json.dumps({"id": f"d{row}", "text": text, "labels": given}), file=file)
    return answers


def fill_in(sheet, answers):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"labels": "|".join(f"{name} (new)" for name in answers[row["bag_id"]]) or "(none)"})


def time_rounds(args):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = folder / "store"
        answers = write_large_corpus(args.corpora[0], folder / "corpus.jsonl", args.documents)
        encoder = ("--encoder", args.encoder) if args.encoder else ()
        ingesting = command("ingest", folder / "corpus.jsonl", store, *encoder).seconds
        ranking = command("rank", store, "--out", folder / "ranking.csv").seconds
        print(f"{dm.read(store).summary()}: ingest {ingesting:.1f} s, rank {ranking:.1f} s", flush=True)
        command("suggest", store, "--out", folder / "todo-0.csv")
        rounds = []
        for number in range(N_ROUNDS):
            fill_in(folder / f"todo-{number}.csv", answers)
            annotating = command("annotate", store, folder / f"todo-{number}.csv").seconds
            suggesting = command("suggest", store, "--out", folder / f"todo-{number + 1}.csv").seconds
            print(f"annotate {annotating:.1f} s, suggest {suggesting:.1f} s", flush=True)
            rounds.append(annotating + suggesting)
    usual = np.median(rounds)
    share = usual / (ingesting + ranking)
    print(f"A round takes {share:.0%} of the first fit and ranking, and {usual / ranking:.0%} of rank alone")
    return share <= LARGEST_SHARE


if __name__ == "__main__":
    parts = {"suspects": suspects, "round": time_rounds}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--encoder", help="by default the sentence model")
    arguments = parser.parse_args()
    sys.exit(not parts[arguments.part](arguments))

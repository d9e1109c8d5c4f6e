"""From raw text to labels: split documents into passages, embed them, store them, rank and explain.

    python pipelines/text_to_labels.py DOCUMENTS.csv STORE [--model sentence-transformers/all-MiniLM-L6-v2]

DOCUMENTS.csv has the columns id, text and labels ("sport|money"; blank where unknown). Passages are embedded by
TF-IDF, or with --model by a sentence-transformer (pip install sentence-transformers).
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pyarrow as pa

import daskmiml as dm

PASSAGE_WORDS = 50
SHOWN = 5


def passages(text):
    words = text.split()
    return [" ".join(part) for part in np.array_split(words, max(round(len(words) / PASSAGE_WORDS), 1))]


def embed(texts, model):
    if model:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(model).encode(texts)
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    counts = TfidfVectorizer(sublinear_tf=True).fit_transform(texts)
    return TruncatedSVD(min(128, *counts.shape), random_state=0).fit_transform(counts).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("documents", type=Path)
    parser.add_argument("store")
    parser.add_argument("--model")
    arguments = parser.parse_args()

    csv.field_size_limit(2**30)
    with arguments.documents.open(encoding="utf-8-sig", newline="") as file:
        rows = [(d["id"], d["labels"], text) for d in csv.DictReader(file) for text in passages(d["text"])]
    ids, labels, texts = map(list, zip(*rows, strict=True))
    table = pa.table({"bag_id": ids, "labels": labels, "text": texts, "embedding": list(embed(texts, arguments.model))})
    bags = dm.ingest(table, arguments.store, carry_columns=["text"])

    model = dm.AutoMIML().fit(bags)
    for row in np.flatnonzero(~bags.labelled)[:SHOWN]:
        why = model.explain(bags[row], int(model.scores_[row].argmax()), top=3)
        print(f"{bags.ids[row]}: {why.label} ({why.probability:.0%}), like {', '.join(bag for bag, _ in why.bags)}")
        print(f"    because of: {why.carried['text'][0]}")
    print(f"For all of them: daskmiml rank {arguments.store} --out ranked.csv --key-instance")


if __name__ == "__main__":
    main()

"""What a person needs to name a topic: its words, its typical rows, and the known labels that come with it."""

from collections import Counter

import numpy as np

from daskmiml.data.held import HeldBags
from daskmiml.discovery.names import Discovery
from daskmiml.discovery.rows import Rows
from daskmiml.text.terms import distinct_words

N_WORDS = 8
COMPARED_DOCUMENTS = 500  # of the members, and of the others; enough to tell common words from telling ones
LEAST_OVERLAP = 0.1


def describe(members: Rows, others: Rows, known: list[str], appeared: int, within: int | None) -> Discovery:
    """`members` has the most typical first. `others` are the rows that it is to be told from."""
    founders = members.take(members.is_founder)
    shares = members.labels.mean(axis=0)
    common = [label for label in np.argsort(-shares, kind="stable") if shares[label] >= LEAST_OVERLAP]
    return Discovery(
        appeared=appeared,
        support=members.size,
        typical_ids=founders.bags.id_column.tolist(),
        words=_telling_words(members.bags, others.bags),
        examples=_examples(founders),
        overlap={known[label]: round(float(shares[label]), 2) for label in common},
        origin=_origin(members),
        within=None if within is None else known[within],
    )


def _origin(members: Rows) -> str:
    """That of its first member but a few, since those may be strays from long before."""
    by_arrival = members.origins[np.argsort(members.positions, kind="stable")]
    return str(by_arrival[members.size // 10])


def _examples(founders: Rows) -> list[str]:
    bags = founders.bags
    instances = bags.instance_column
    likeness = instances @ instances.mean(axis=0)
    passages = bags.passages
    examples = []
    for title, start, stop in zip(founders.titles.tolist(), bags.offsets[:-1], bags.offsets[1:], strict=True):
        examples.append(title or str(passages[start + likeness[start:stop].argmax()]))
    return examples if any(examples) else []


def _telling_words(members: HeldBags, others: HeldBags) -> list[str]:
    """By each word's term in the divergence of the members' words from the others'."""
    own_counts = _document_counts(members)
    if not own_counts:
        return []
    other_counts = _document_counts(others)
    n_own = min(len(members), COMPARED_DOCUMENTS)
    n_others = min(len(others), COMPARED_DOCUMENTS)

    def weight(word: str) -> float:
        share = own_counts[word] / n_own
        usual_share = (other_counts[word] + 1) / (n_others + 2)
        return float(share * np.log(share / usual_share))

    repeated = [word for word, count in own_counts.items() if count > 1 and not word.isdigit() and weight(word) > 0]
    return sorted(repeated, key=weight, reverse=True)[:N_WORDS]


def _document_counts(bags: HeldBags) -> Counter[str]:
    passages = bags.passages
    counts: Counter[str] = Counter()
    for start, stop in zip(bags.offsets[:COMPARED_DOCUMENTS], bags.offsets[1:], strict=False):
        counts.update(word.lower() for word in distinct_words(passages[start:stop].tolist()))
    return counts

"""What a sheet shows of each bag: the model's view of it, and its text or its key instances."""

from typing import NamedTuple

import numpy as np

from daskmiml.data.bags import Bags
from daskmiml.display import shortened
from daskmiml.scoring.entries import Entries
from daskmiml.text.passages import SPAN_COLUMN, TEXT_COLUMN
from daskmiml.workflows.evidence_report import KEY_INSTANCES, MOST_CARRIED_COLUMNS, MOST_CHARACTERS
from daskmiml.workflows.guide import part_of
from daskmiml.workflows.instance_table import scored_blocks
from daskmiml.workflows.suggesting import Round
from daskmiml.workflows.suspects import Suspect

LIKELIEST_LABELS = 9  # one for each digit key
MOST_MARKED_LABELS = 5  # with more, most of a short document would be marked
GAP = " […] "  # stands for the passages that are left out


class Likelihood(NamedTuple):
    label: str
    probability: float


class Part(NamedTuple):
    """A passage, or a line about an instance."""

    before: str  # what parts it from the one before
    text: str
    key_for: list[str]  # labels


class Item(NamedTuple):
    """One bag of a sheet."""

    id: str
    chosen: str
    given: list[str] | None  # None if it is unlabelled
    proposal: list[str] | None  # None if there is no model yet
    doubts: str  # what is suspect about its labels
    likeliest: list[Likelihood]
    n_instances: int
    parts: list[Part]


KeyLabels = dict[int, list[str]]  # by the place of an instance in its bag, the labels that it is a key for


def sheet_items(bags: Bags, plan: Round, most_characters: int) -> list[Item]:
    """A document of more than `most_characters` is cut down round its key passages."""
    listed = part_of(bags, plan.rows)
    keys = _key_instances(listed, plan)
    items = []
    for place, bag_id in enumerate(listed.ids.tolist()):
        bag = listed[place]
        parts = _passages(bag, keys[place], most_characters) if bag.has_text else _instances(bag, keys[place])
        item = Item(
            id=bag_id,
            chosen=plan.chosen_by[place],
            given=bag.labels.names_of(0) if bag.labelled[0] else None,
            proposal=_proposal(plan, place, bags.label_names),
            doubts=" ".join(map(_doubt, plan.suspects[place])),
            likeliest=_likeliest(plan, place, bags.label_names),
            n_instances=len(bag.instance_column),
            parts=parts,
        )
        items.append(item)
    return items


def _proposal(plan: Round, place: int, names: list[str]) -> list[str] | None:
    return None if plan.proposed is None else [names[label] for label in np.flatnonzero(plan.proposed[place])]


def _likeliest(plan: Round, place: int, names: list[str]) -> list[Likelihood]:
    if plan.probabilities is None:
        return []
    own = plan.probabilities[place].copy()
    for suspect in plan.suspects[place]:  # the model has learned the very labels that are in doubt
        own[names.index(suspect.label)] = suspect.probability
    best = np.argsort(-own, kind="stable")[:LIKELIEST_LABELS]
    return [Likelihood(names[label], round(float(own[label]), 3)) for label in best]


def _doubt(suspect: Suspect) -> str:
    fault = "wrong" if suspect.given else "missing"
    return f"Perhaps {fault}: {suspect.label} (probability {suspect.probability:.0%})."


def _key_instances(listed: Bags, plan: Round) -> list[KeyLabels]:
    keys: list[KeyLabels] = [{} for _ in plan.rows]
    if plan.model is None:
        return keys
    entries = _marked_entries(plan, listed.label_names)
    n_keys = 1 if listed.has_text else KEY_INSTANCES
    best: dict[int, list[tuple[float, int]]] = {}  # by entry: minus the score, and the instance
    for block in scored_blocks(plan.model, listed, entries):
        for entry in np.unique(block.entry).tolist():
            own = np.flatnonzero(block.entry == entry)
            top = own[np.argsort(-block.score[own], kind="stable")[:n_keys]]
            candidates = zip((-block.score[top]).tolist(), block.instance[top].tolist(), strict=True)
            best[entry] = sorted([*best.get(entry, []), *candidates])[:n_keys]
    for entry, instances in best.items():
        bag = entries.bag[entry]
        for _, instance in instances:
            place = instance - int(listed.offsets[bag])
            keys[bag].setdefault(place, []).append(listed.label_names[entries.label[entry]])
    return keys


def _marked_entries(plan: Round, names: list[str]) -> Entries:
    """The labels whose key instances are shown: the suspect and the proposed ones, or else the likeliest."""
    assert plan.probabilities is not None
    assert plan.proposed is not None
    by_bag = []
    for probabilities, proposed, suspects in zip(plan.probabilities, plan.proposed, plan.suspects, strict=True):
        order = np.argsort(-probabilities, kind="stable")
        wanted = [*(names.index(suspect.label) for suspect in suspects), *order[proposed[order]].tolist()]
        by_bag.append(list(dict.fromkeys(wanted))[:MOST_MARKED_LABELS] or [order[0]])
    bags = np.repeat(np.arange(len(by_bag)), list(map(len, by_bag)))
    labels = np.concatenate(by_bag)
    return Entries(
        bag=bags,
        label=labels,
        probability=plan.probabilities[bags, labels],
        predicted=plan.proposed[bags, labels],
        unfamiliar=np.zeros(len(bags), bool),
    )


def _instances(bag: Bags, keys: KeyLabels) -> list[Part]:
    """The key instances, or the first ones while there is no model."""
    places = np.array(list(keys) or range(min(len(bag.instance_column), KEY_INSTANCES)))
    columns = {"instance": bag.instance_id_column[places].tolist()}
    for name in list(bag.carried_columns)[:MOST_CARRIED_COLUMNS]:
        columns[f"{name}:"] = bag.carried_columns[name][places].tolist()
    parts: list[Part] = []
    for number, place in enumerate(places.tolist()):
        text = ", ".join(f"{name} {shortened(str(cells[number]), MOST_CHARACTERS)}" for name, cells in columns.items())
        parts.append(Part(before="\n" if parts else "", text=text, key_for=keys.get(place, [])))
    return parts


def _passages(bag: Bags, keys: KeyLabels, most_characters: int) -> list[Part]:
    texts = bag.carried[TEXT_COLUMN].tolist()
    spaces = _spaces_before(bag, texts)
    shown = list(range(len(texts)))
    if sum(map(len, texts)) > most_characters:
        share = most_characters // (MOST_MARKED_LABELS + 1)  # so that the start and every key passage fit
        texts = [shortened(text, share - 1) for text in texts]
        shown = _excerpt(texts, list(keys), most_characters)
    parts = []
    expected = 0
    for place in shown:
        before = spaces[place] if place == expected else GAP
        parts.append(Part(before=before, text=texts[place], key_for=keys.get(place, [])))
        expected = place + 1
    if expected < len(texts):
        parts.append(Part(before=GAP, text="", key_for=[]))
    return parts


def _excerpt(texts: list[str], keys: list[int], most_characters: int) -> list[int]:
    """The first passage and the key ones, then their neighbours, and then more of the start."""
    neighbours = [key + step for key in keys for step in (-1, 1) if 0 <= key + step < len(texts)]
    shown = []
    size = 0
    for place in dict.fromkeys([0, *keys, *neighbours, *range(len(texts))]):
        size += len(texts[place])
        if size > most_characters:
            break
        shown.append(place)
    return sorted(shown)


def _spaces_before(bag: Bags, texts: list[str]) -> list[str]:
    """Only the length of the white space between passages is kept. More than one character ended a paragraph."""
    if SPAN_COLUMN not in bag.carried:
        return ["", *["\n"] * (len(texts) - 1)]
    spans = np.array([span.split(":") for span in bag.carried[SPAN_COLUMN].tolist()], np.int64)
    lengths = np.clip(spans[1:, 0] - spans[:-1, 1], 0, 2)
    return ["", *(("", " ", "\n\n")[length] for length in lengths)]

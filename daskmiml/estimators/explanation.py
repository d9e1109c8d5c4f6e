"""Why a bag has its score for a label, and how that is shown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from daskmiml.display import Display, Table


class Explanation(NamedTuple):
    """Why one bag has its score for one label. Its lists hold (id, value) pairs, the highest first."""

    label: str
    score: float
    probability: float
    instances: list[tuple[Any, float]]  # the bag's key instances, with their `instance_scores`
    bags: list[tuple[str, float]]  # labelled bags, with what each adds to the score
    carried: dict[str, list[str]]  # for each carried column, its text for the key instances
    passage: str | None = None  # of a document: the key one
    words: Sequence[tuple[str, float]] = ()  # of a document: those that add most to the label's log odds

    def __repr__(self) -> str:
        return _display(self).text()

    def _repr_html_(self) -> str:
        return _display(self).html()


def _display(why: Explanation) -> Display:
    instances = [["key instance", "score", *why.carried]]
    for place, (instance_id, score) in enumerate(why.instances):
        carried = [texts[place] for texts in why.carried.values()]
        instances.append([str(instance_id), f"{score:.3f}", *carried])
    words = _additions(["word", "adds to the log odds"], why.words)
    bags = _additions(["labelled bag", "adds to the score"], why.bags)
    title = f"{why.label}: probability {why.probability:.3f}, score {why.score:.3g}"
    return Display(title, [instances, words, bags])


def _additions(header: list[str], pairs: Sequence[tuple[str, float]]) -> Table:
    return [header, *([str(name), f"{value:+.3g}"] for name, value in pairs)]

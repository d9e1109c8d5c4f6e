"""What a stream has found, in the words that the console and the report share. Users' text is put on one line."""

from daskmiml.discovery.names import Discovery
from daskmiml.errors import counted

EXAMPLE_CHARACTERS = 200  # a title or a sentence; a whole passage would bury the next


def facts_of(found: Discovery) -> dict[str, str]:
    """Those that it has, by their headings."""
    shares = [f"{name} {share:.0%}" for name, share in (found.overlap or {}).items()]
    no_overlap = "" if found.overlap is None else "none"
    facts = {"words": ", ".join(found.words), "known labels": ", ".join(shares) or no_overlap, "origin": found.origin}
    return {heading: one_line(text) for heading, text in facts.items() if text}


def summary_of(found: Discovery) -> str:
    kind = "A label" if found.within is None else f"A theme of {one_line(found.within)}"
    return f"{kind}, found after {counted(found.appeared, 'bag')}; {found.support:,} have it."


def examples_of(found: Discovery) -> dict[str, str]:
    """By id, the title or the passage of each typical bag that has one."""
    pairs = zip(found.typical_ids, found.examples, strict=False)
    return {bag: one_line(text, EXAMPLE_CHARACTERS) for bag, text in pairs if text}


def drift_sentence(label: str, factor: float) -> str:
    return f"{one_line(label)} is {factor:.2f} times as common as in training"


def shift_sentence(shift: float) -> str:
    return f"all bags have moved since the training, by {shift:.2f} times their spread"


def one_line(text: str, most: int | None = None) -> str:
    line = " ".join(text.split())
    return line if most is None or len(line) <= most else f"{line[:most]}…"

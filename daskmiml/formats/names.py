"""What the name of a column suggests. What follows from that is for `resolving` and `joining` to say."""

import json
import re
from functools import lru_cache

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy

BAG_NAMES = ("bag_id", "bagid", "bag", "id")
INSTANCE_NAMES = ("instance_id", "instanceid", "id")
LABELS_NAMES = ("labels", "label", "tags", "tag", "classes", "class", "topics", "categories", "bag_label", "bag_labels")
LABEL_DETAILS = ("label_name", "label_names", "label_text", "label_id", "label_ids", "label_idx", "label_index")
LABELLED = "labelled"  # a 0/1 column that says which bags are
VECTOR_NAMES = ("features", "feature", "feats", "embeddings", "embedding", "instances", "vector", "vectors", "bag")
LABEL_PREFIX = re.compile(r"\s*labels?\s*[:_.]\s*(?=\S)", re.IGNORECASE)

# The patterns below are for `words(name)`.
ROW_NUMBER = re.compile(
    r"|unnamed:?_[\d.]+|index|idx|level_0|row|row_?(num|number|no|nr|names?)|#|\.\.\.\d+"
    r"|_?index_level_\d+_?|_?null_dask_index_?"
)
IDENTIFIER = re.compile(r"(.*_)?(id|ids|uuid|index|idx|hash)|id_.*|pmid|mrn")
# Things that are often bags, and those that often hold several.
BAG_WORD = re.compile(
    r"(bag|doc|document|slide|wsi|file|image|img|recording|audio|video|clip|molecule|sample|scan|biopsy|specimen)"
    r"_?(id|name|path|no|number)?|path"
)
GROUP_WORD = re.compile(r"(patient|case|subject|group|site|user|batch)_?(id|name|no|number)?")
# The columns that are the bags' groups by default, those that hold most bags first.
GROUPS = [
    re.compile(rf"{word}_?(id|no|number|code|barcode|submitter_id)?")
    for word in ("patient", "participant", "donor", "subject", "case", "group")
]
GROUP_OR_CATEGORY = re.compile(r"subject|case|group")
TEXT = re.compile(
    r"(.*_)?(text|body|content|contents)|text_.*|document|doc|abstract|article|passages?|paragraphs?|sentences?"
    r"|message|review|comment|post|tweet|transcript|description|summary|story|question"
)
DOCUMENT_ID = re.compile(r"(doc|document|article|text)_?(id|name|no|number)|doc|document|file_?(name|path)?|path|pmid")
TITLE = re.compile(r"(.*_)?(title|headline|heading|subject)")
# These are dates only where their cells are.
DATE = re.compile(
    r"(.*_)?(date|datetime|timestamp)(_.*)?|.+_(at|on|utc|time)|time|day|pubdate|published|created|posted|updated"
)
# Numbers that tables of documents have beside them.
ABOUT_A_TEXT = re.compile(
    r"(.*_)?(year|month|day|date|length|len|count|words|chars|characters|tokens|pages?|size|version|score|rating|stars"
    r"|votes|likes|views|priority)|(n|num)_.+"
)
ANNOTATION = re.compile(r"_?(annotator|annotation|rater|reviewer|labeler|labeller|worker|session)_?(id|name)?")
BOOKKEEPING = re.compile(r"(k|cv)?_?fold|split|is_(train|test|val|valid)|sample_weight")
TARGET = re.compile(r"targets?|outcome|y_true|.+_(label|labels|class)")
POSITION = re.compile(
    r"time|times|date|datetime|onset|offset|positions?|locations|coordinates|bbox|.+_(at|date|utc)"
    r"|.*timestamp.*|(.*/)?coords?(_.*)?"
    r"|(start|end|begin|stop|time|onset|offset)(_?(time|s|sec|secs|seconds|ms|sample|frame|char|pos|offset|stamp))?"
    r"(_?[(\[]m?s[)\]])?"
    r"|(char|token|window|segment|chunk|span|t)_(start|end|offset)s?"
    r"|(frame|page|line|chunk|tile|patch|segment|window|sentence|passage)_?(no|nr|num|number)"
    r"|(tile|patch|coord|coords|pos|loc|grid|spot|array)_?([xyz]|row|col|coords)|[xyz]_?(coord|coordinate|pos|position)"
)
# A name with one of these words is a plain feature in a table of measurements, and a position beside numbered features.
PLACE_WORD = re.compile(
    r"[xyzt]|ts|[xy](min|max)|left|top|right|bottom|row|col|column|level|pos|position|loc|location"
    r"|lat|lon|latitude|longitude|time|date|year|duration|start|end|begin|stop|offset|onset"
    r"|page|line|frame|(tile|patch)(id)?|window|segment|chunk|sentence|passage|instance"
)
# Beside a sheet's labels, but never them.
REMARK = re.compile(
    r"(.*_)?(comments?|remarks?|notes?|text|title|description|url)|score|confidence|lead_time|age|(n|num)_.+|.*count"
)
# Beside a label, these may say that the bag lacks it.
VERDICT = re.compile(r"answer|verdict|decision|(is_)?(accepted|approved|correct|present|valid)")


@lru_cache(maxsize=2**17)
def words(name: str) -> str:
    """Folded, with the humps of docID or startTime made into words."""
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()))


def is_a(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(words(name)))


def suggests_an_id(name: str) -> bool:
    return any(is_a(pattern, name) for pattern in (IDENTIFIER, BAG_WORD, GROUP_WORD, ANNOTATION))


def names_a_title(name: str, *, of_a_document: bool) -> bool:
    """Beside measurements a subject is a person, a heading a direction, and a job's title not the row's."""
    return is_a(TITLE, name) if of_a_document else words(name) in ("title", "headline")


def suggests_a_place(name: str) -> bool:
    return any(map(PLACE_WORD.fullmatch, re.findall(r"[^\W\d_]+", words(name))))


@lru_cache(maxsize=2**17)
def stem(name: str) -> str:
    """What f0, f1 and f2 have in common."""
    return re.sub(r"\d+", "#", folded(name))


def names_a_role(cell: str) -> bool:
    return folded(cell) in BAG_NAMES + LABELS_NAMES


def label_names(columns: list[str]) -> dict[str, str]:
    """The label that each 0/1 column stands for. A prefix such as label_ goes, if they all have one."""
    if not all(map(LABEL_PREFIX.match, columns)):
        return {column: tidy(column) for column in columns}
    return {column: _unquoted(LABEL_PREFIX.sub("", column, count=1)) for column in columns}


def label_column(name: str) -> str:
    """The column that `label_names` reads as this label. A name that reading would tidy is quoted as in JSON."""
    is_plain = name and name == tidy(name) and name.isprintable() and not name.startswith('"')
    return f"label:{name if is_plain else json.dumps(name)}"


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text)) if text.startswith('"') else tidy(text)
    except ValueError:
        return tidy(text)

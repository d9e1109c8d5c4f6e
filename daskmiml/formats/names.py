"""What the name of a column suggests. Only `schema` and `label_files` decide anything from it."""

import json
import re
from functools import lru_cache

from daskmiml.data.features import folded
from daskmiml.data.label_cells import tidy

BAG_NAMES = ("bag_id", "bagid", "bag", "id")
INSTANCE_NAMES = ("instance_id", "instanceid", "id")
LABELS_NAMES = ("labels", "label", "tags", "tag", "classes", "class", "topics", "categories")
LABELLED = "labelled"  # a 0/1 column that says which bags are
VECTOR_NAMES = ("features", "feature", "feats", "embeddings", "embedding", "instances", "vector", "vectors")
LABEL_PREFIX = re.compile(r"\s*labels?\s*[:_.]\s*(?=\S)", re.IGNORECASE)

# The patterns below are for `words(name)`.
ROW_NUMBER = re.compile(
    r"|unnamed:?_\d+|index|idx|level_0|row|row_?(num|number|no|names?)|#|_?index_level_\d+_?|_?null_dask_index_?"
)
IDENTIFIER = re.compile(r"(.*_)?(id|ids|uuid|index|idx)|id_.*")
# Things that are often bags, and those that often hold several.
BAG_WORD = re.compile(
    r"((bag|doc|document|slide|wsi|file|image|img|recording|audio|video|clip|molecule)_?(id|name|path|no|number)?|path)"
)
GROUP_WORD = re.compile(r"(patient|case|subject|group|site|annotator|user|batch)_?(id|name|no|number)?")
BOOKKEEPING = re.compile(r"fold|split|cv_fold|is_(train|test|val|valid)|sample_weight")
TARGET = re.compile(r"targets?|outcome|y_true")
POSITION = re.compile(
    r"time|times|timestamp|date|datetime|onset|offset|position|positions|coords?|coordinates|bbox|.+_(at|date|timestamp)"
    r"|(start|end|begin|stop|time|onset|offset)(_?(time|s|sec|secs|seconds|ms|sample|frame|char|pos|offset|stamp))?(_?\(s\))?"
    r"|(char|token|window|segment|chunk|span)_(start|end|offset)s?"
    r"|(tile|patch|coord|coords|pos|grid|spot|array)_?([xyz]|row|col|coords)|[xyz]_?(coord|coordinate|pos|position)"
)
# These are plain features in a table of measurements, and positions beside numbered features.
POSSIBLE_POSITION = re.compile(
    r"[xyzt]|[xy]_?([012]|min|max)|(center|centre|centroid|pixel)_?[xy]|col|column|level|pos|page|frame|duration"
    r"|tile|patch|window|segment|chunk|sentence|passage|year|lat|lon|latitude|longitude|.+_time"
)


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Folded, with the humps of docID or startTime made into words."""
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()))


def is_a(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(words(name)))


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

"""Tell dates from other text and numbers. They are only shown, so the order of day and month is never guessed."""

import re
from datetime import UTC, datetime

LONGEST_DATE = 60  # characters: room for a weekday, a time and its zone

ISO = re.compile(r"(\d{4}-\d\d-\d\d)([T ]\d\d:\d\d.*)?")
# Seconds or milliseconds since 1970, from 2001 to 2065. Shorter numbers are more likely times in a recording.
SINCE_1970 = re.compile(r"([12]\d{9})(\d{3})?(\.\d+)?")
WRITTEN = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"  # 20270104
    r"|\d{1,4}(?P<mark>[-/.])\d\d?(?P=mark)\d{1,4}\b"  # 4/1/27
    r"|\d\d?[- ][^\W\d]{3,}[- ]\d\d\b"  # 4-Jan-27
    r"|(?=.*[^\W\d]).*(?<!\d)(19|20)\d\d(?!\d)"  # a year among words
    r"|(19|20)\d\d-[01]\d$"  # a month
)


def date_in(cell: str) -> str:
    """The date as a short text, or "" if the cell holds none."""
    cell = cell.strip()
    if found := ISO.fullmatch(cell):
        return found[1]
    if found := SINCE_1970.fullmatch(cell):
        return datetime.fromtimestamp(int(found[1]), UTC).date().isoformat()
    return cell if len(cell) <= LONGEST_DATE and WRITTEN.match(cell) else ""

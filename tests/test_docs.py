"""The examples in the manual run."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/documents.md",
        "docs/labelling.md",
        "docs/ranking.md",
        "docs/evaluating.md",
        "docs/slides.md",
        "docs/streams.md",
        "docs/input-formats.md",
    ],
)
@pytest.mark.usefixtures("_default_encoder")
def test_examples(page, run, tmp_path, monkeypatch):
    """Blocks marked `python` and `sh` run in order. Those marked `console` need more than a folder."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                assert run(*shlex.split(line, comments=True)[1:])

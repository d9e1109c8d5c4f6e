"""The examples in the manual and in pipelines/ run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/ranking.md", "docs/slides.md", "docs/streams.md", "docs/input-formats.md"]
)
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


def test_text_to_labels(tmp_path):
    rng, words = np.random.default_rng(0), {"sport": "goal match team", "money": "bank loan rate"}
    topics = rng.choice(list(words), 40)
    texts = [" ".join(rng.choice(f"the of and {words[topic]}".split(), 90)) for topic in topics]
    pd.DataFrame({"id": range(40), "text": texts, "labels": ["", *topics[1:]]}).to_csv(tmp_path / "a.csv")
    command = [sys.executable, ROOT / "pipelines" / "text_to_labels.py", tmp_path / "a.csv", tmp_path / "store"]
    assert subprocess.check_output(command, text=True).startswith(f"0: {topics[0]}")

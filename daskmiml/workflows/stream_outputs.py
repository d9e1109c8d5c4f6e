"""The files that a stream renews on each run. It replaces one only while that holds what the stream wrote."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from daskmiml.storage.files import Output, write_file
from daskmiml.storage.paths import Place, locate, read_file

REMEMBERED = 100  # versions: an earlier one is still in place if a run was killed, or wrote somewhere else


class OwnOutputs:
    """Keeps the digests of those files in the state folder."""

    def __init__(self, state: Place) -> None:
        self._place = state / "results" / "outputs.json"

    def check(self, output: Output) -> None:
        self._allowed(output).check()

    @contextmanager
    def writing(self, output: Output) -> Iterator[IO[bytes]]:
        with self._allowed(output).writing() as file:
            yield file
            self._remember(file)  # before it takes its place, so that a kill can't leave a file that we don't know

    def adopt(self, output: Output) -> None:
        place = locate(output.path)
        if place.is_file():
            with place.open("rb") as file:
                self._remember(file)

    def _allowed(self, output: Output) -> Output:
        return output._replace(is_ours=lambda file: _digest(file) in self._digests())

    def _remember(self, file: IO[bytes]) -> None:
        latest = _digest(file)
        digests = [*(each for each in self._digests() if each != latest), latest]
        write_file(self._place, json.dumps(digests[-REMEMBERED:]).encode(), sync=True)

    def _digests(self) -> list[str]:
        try:
            return json.loads(read_file(self._place))
        except (FileNotFoundError, NotADirectoryError, ValueError):  # then nothing is known to be ours
            return []


def _digest(file: IO[bytes]) -> str:
    file.seek(0)
    total = hashlib.sha256()
    while block := file.read(2**20):
        total.update(block)
    return total.hexdigest()

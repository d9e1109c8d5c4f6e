"""Tables that grow with a stream. They lie beside its checkpoint, which has only their checksums."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet

from daskmiml.errors import StoreError
from daskmiml.storage.files import write_file
from daskmiml.storage.paths import Place, read_file


@dataclass
class Parts:
    """A table as numbered files. A file counts once the checkpoint, whose list `checksums` is, has been saved."""

    state: Place
    prefix: str
    checksums: list[int]
    waiting: list[pa.Table] = field(default_factory=list)

    def __iter__(self) -> Iterator[pa.Table]:
        for number, checksum in enumerate(self.checksums):
            part = self._place(number)
            content = read_file(part) if part.exists() else b""
            if zlib.crc32(content) != checksum:
                raise StoreError(f"{part} is missing or damaged")
            yield pyarrow.parquet.read_table(pa.BufferReader(content))

    def write_waiting(self) -> None:
        if not self.waiting:
            return
        part = io.BytesIO()
        pyarrow.parquet.write_table(pa.concat_tables(self.waiting), part)
        write_file(self._place(len(self.checksums)), part.getbuffer(), sync=True)
        self.checksums.append(zlib.crc32(part.getbuffer()))
        self.waiting = []

    def _place(self, number: int) -> Place:
        return self.state / "results" / f"{self.prefix}{number:08}.parquet"

"""One read by cuDF: some columns of many row groups, a bounded chunk at a time."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cupy
import pyarrow as pa
import pylibcudf as plc
from pylibcudf.io.parquet_metadata import FileMetaData
from pylibcudf.utils import HasCudaStream

from gpu_loader.columns.convert import Decoded
from gpu_loader.engines.cudf import rows
from gpu_loader.engines.cudf.columns import find_leaves, flatten
from gpu_loader.engines.flat import join

Path = tuple[str, ...]


@dataclass
class File:
    """Row groups of a file on disk, or of a remote one whose chunks are in a buffer of its length."""

    content: str | pa.Buffer
    groups: list[int] = field(default_factory=list)


class ChunkedRead:
    """Moves forward through the files' row groups, laid end to end. The files share one physical schema.

    Strings are hashed chunk by chunk, so their text never has to fit on the device at once.
    """

    def __init__(
        self, files: Sequence[File], paths: Sequence[Path], chunk_bytes: int, stream: HasCudaStream
    ) -> None:
        self.paths, self._stream = paths, stream
        self.at = 0
        """The rows that have been given out or skipped."""
        self.units: list[str | None] = []
        """Of each column that holds times, known after the first read."""
        self._chunk: Sequence[Decoded] = ()
        self._chunk_start = self._chunk_stop = 0
        self._files = files  # cuDF keeps only pointers to the buffers.
        self._reader = plc.io.parquet.ChunkedParquetReader(
            reader_options(files, paths),
            stream=stream,
            chunk_read_limit=chunk_bytes,
            pass_read_limit=4 * chunk_bytes,
            parquet_metadatas=footers(files),
        )

    def read(self, start: int, stop: int) -> list[Decoded]:
        """These rows of each column."""
        by_chunk = []
        while self.at < stop:
            if self.at == self._chunk_stop:
                self._next_chunk()
            first, self.at = max(self.at, start), min(self._chunk_stop, stop)
            if first < self.at:
                bounds = first - self._chunk_start, self.at - self._chunk_start
                by_chunk.append([rows.cut(column, *bounds) for column in self._chunk])
        return [join(parts, cupy) for parts in zip(*by_chunk, strict=True)]

    def check_end(self) -> None:
        """Raise unless every row has been read."""
        while self.at == self._chunk_stop and self._reader.has_next():
            self._next_chunk()
        if self.at != self._chunk_stop:
            raise ValueError(f"cuDF found more rows than the {self.at} that the footers list")

    def _next_chunk(self) -> None:
        self._chunk = ()
        if not self._reader.has_next():
            raise ValueError(f"cuDF found only {self.at} rows, fewer than the footers list")
        table = self._reader.read_chunk()
        self._chunk_start, self._chunk_stop = self._chunk_stop, self._chunk_stop + table.tbl.num_rows()
        if table.tbl.num_rows():
            flat = [flatten(column, self._stream) for column in find_leaves(table, self.paths)]
            self._chunk, self.units = [column for column, _ in flat], [unit for _, unit in flat]


def reader_options(files: Sequence[File], paths: Sequence[Path]) -> plc.io.parquet.ParquetReaderOptions:
    if not files or not paths:
        raise ValueError("cuDF would take an empty selection for everything")
    sources: list[Any] = [
        file.content if isinstance(file.content, str) else _InMemory(file.content) for file in files
    ]
    options = (
        plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo(sources))
        .use_pandas_metadata(False)
        .use_arrow_schema(False)
        .ignore_missing_columns(False)
        .case_sensitive_names(True)
        .build()
    )
    options.set_column_names([".".join(path) for path in paths])
    options.set_row_groups([file.groups for file in files])
    return options


def footers(files: Sequence[File]) -> list[FileMetaData] | None:
    """Left to find a buffer's footer, cuDF would also read the page index, which was never fetched."""
    if isinstance(files[0].content, str):
        return None
    parsed = []
    for file in files:
        content = _InMemory(file.content).getbuffer()
        size = int.from_bytes(content[-8:-4], "little")
        parsed.append(FileMetaData.from_bytes(content[-8 - size : -8]))
    return parsed


class _InMemory(io.BytesIO):
    """cuDF takes only `bytes` and `BytesIO`, and making either would copy the whole length of the file."""

    def __init__(self, buffer: pa.Buffer) -> None:
        self._buffer = buffer

    def getbuffer(self) -> memoryview:
        return memoryview(self._buffer).cast("B")

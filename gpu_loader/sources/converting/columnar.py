"""ORC, Arrow IPC and Parquet, which pyarrow reads with their types."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.errors import FileError
from gpu_loader.sources.converting.formats import compression_of
from gpu_loader.sources.converting.source_file import SourceFile
from gpu_loader.sources.converting.writing import write_parquet

_TITLES = {"orc": "ORC", "arrow": "Arrow IPC", "parquet": "Parquet"}


def convert_columnar(source: SourceFile, draft: Path) -> None:
    with _reading(source):
        file = pa.OSFile(os.fsencode(source.local_path()))
    with file:
        with _reading(source):
            schema, parts = _open(source, file)
        write_parquet(draft, schema, _checked(source, parts), source.shown)
    source.confirm()


def _open(
    source: SourceFile, file: pa.NativeFile
) -> tuple[pa.Schema, Iterable[tuple[pa.RecordBatch, float]]]:
    """The schema, and each batch with the share of the file that it completes."""
    if source.format == "orc":
        from pyarrow import orc

        stripes = orc.ORCFile(file)
        count = stripes.nstripes
        return stripes.schema, ((stripes.read_stripe(at), (at + 1) / count) for at in range(count))
    if source.format == "parquet":
        stored = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        groups = stored.num_row_groups
        return stored.schema_arrow, (
            (batch, at / groups) for at in range(groups) for batch in stored.iter_batches(row_groups=[at])
        )
    if file.read_at(6, 0) == b"ARROW1":
        batches = pa.ipc.open_file(file)
        count = batches.num_record_batches
        return batches.schema, ((batches.get_batch(at), (at + 1) / count) for at in range(count))
    file.seek(0)
    stream = pa.ipc.open_stream(file)  # As Hugging Face's `save_to_disk` writes it.
    return stream.schema, ((batch, file.tell() / source.size) for batch in stream)


def _checked(source: SourceFile, parts: Iterable[tuple[pa.RecordBatch, float]]) -> Iterator[pa.RecordBatch]:
    with _reading(source):
        for batch, share in parts:
            batch.validate(full=source.format == "arrow")  # Its reader takes offsets on trust.
            yield batch
            source.report(share)


@contextmanager
def _reading(source: SourceFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        fix = "unpack it first" if compression_of(source.path) else "copy it again, or pass its format="
        raise FileError(f"cannot read {source.shown} as {_TITLES[source.format]} ({error}); {fix}") from None

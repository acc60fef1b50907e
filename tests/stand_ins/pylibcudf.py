"""A stand-in for pylibcudf, on pyarrow. It has only what the package uses, and keeps the real one's traps."""

import io as _io
import os
import weakref
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.stand_ins import cuda
from tests.stand_ins.cudf_columns import Column, DataType, TypeId, from_arrow, numbers


def _on_stream(stream, what):
    cuda.gpu.require(stream is not None, f"{what} lacks stream=")
    cuda.gpu.require_stream(stream.__cuda_stream__()[1], what)


class Table:
    def __init__(self, columns, num_rows=None):
        self._columns = tuple(columns)

    def num_rows(self):
        return self._columns[0].size()


class TableWithMetadata:
    def __init__(self, tbl, column_names):
        self.tbl, self._names = tbl, column_names

    @property
    def columns(self):
        return self.tbl._columns

    def column_names(self, include_children=False):
        return self._names if include_children else [name for name, _ in self._names]


def is_valid(input, stream=None, mr=None):
    _on_stream(stream, "is_valid")
    return numbers(TypeId.BOOL8, input._valid)


def xxhash_64(input, seed=0, stream=None, mr=None):
    from xxhash import xxh64_intdigest

    _on_stream(stream, "xxhash_64")
    (column,) = input._columns
    hashes = [2**64 - 1 if text is None else xxh64_intdigest(text, seed) for text in column._strings]
    return numbers(TypeId.UINT64, np.array(hashes, np.uint64))


class SourceInfo:
    def __init__(self, sources):
        if all(isinstance(source, str) for source in sources):
            self._sources = [source.encode().decode() for source in sources]
            assert all(map(os.path.isfile, sources))
        elif all(isinstance(source, _io.BytesIO) for source in sources):
            self._sources = [weakref.ref(source.getbuffer().obj) for source in sources]
        else:
            raise ValueError("All sources must be of the same type!")


class FileMetaData:
    @classmethod
    def from_bytes(cls, footer_bytes):
        footer = bytes(footer_bytes)
        parsed = cls()
        parsed._metadata = pq.read_metadata(
            pa.BufferReader(footer + len(footer).to_bytes(4, "little") + b"PAR1")
        )
        return parsed


class ParquetReaderOptions:
    def __init__(self):
        self._names, self._groups, self._set = None, [], {}

    @staticmethod
    def builder(source):
        builder = ParquetReaderOptionsBuilder()
        builder._options._source = source
        return builder

    def set_column_names(self, col_names):
        self._names = list(col_names)

    def set_row_groups(self, row_groups):
        assert all(type(group) is int for groups in row_groups for group in groups)
        self._groups = [list(groups) for groups in row_groups]


def _option(name):
    def choose(self, val):
        self._options._set[name] = val
        return self

    return choose


class ParquetReaderOptionsBuilder:
    use_pandas_metadata = _option("pandas")
    use_arrow_schema = _option("arrow")
    ignore_missing_columns = _option("ignore_missing")
    case_sensitive_names = _option("case")

    def __init__(self):
        self._options = ParquetReaderOptions()

    def build(self):
        return self._options


class ChunkedParquetReader:
    def __init__(
        self,
        options,
        stream=None,
        mr=None,
        chunk_read_limit=0,
        pass_read_limit=1024000000,
        parquet_metadatas=None,
    ):
        _on_stream(stream, "ChunkedParquetReader")
        gpu, self._sources = cuda.gpu, options._source._sources
        gpu.require(chunk_read_limit and pass_read_limit, "a read without limits takes any amount of memory")
        gpu.require(options._set.get("pandas") is False, "pandas' index would be read too")
        gpu.require(
            parquet_metadatas or isinstance(self._sources[0], str), "the page index was never fetched"
        )
        self._stream, self._options, self._footers = stream, options, parquet_metadatas
        self._table, self._at = None, 0
        gpu.reads.append(options._groups)

    def __del__(self):
        if hasattr(self, "_stream") and not cuda.gpu.has_device:
            cuda.gpu.freed_on_gpu_0 = True

    def has_next(self):
        _on_stream(self._stream, "has_next")
        alive = all(isinstance(source, str) or source() is not None for source in self._sources)
        cuda.gpu.require(alive, "a source's buffer was dropped before the read ended")
        if self._table is None:
            self._table, self._stored = self._read()
        return self._at < len(self._table)

    def read_chunk(self):
        assert self.has_next()
        chunk = cuda.gpu.on_chunk(self._table.slice(self._at, cuda.gpu.chunk_rows))
        self._at += cuda.gpu.chunk_rows
        stored = iter(self._stored)
        built = [(name, *from_arrow(chunk[name].combine_chunks(), stored)) for name in chunk.column_names]
        built.reverse()  # Position is no guide to a column.
        return TableWithMetadata(Table(c for _, c, _ in built), [(name, below) for name, _, below in built])

    def _read(self):
        readers = [pq.ParquetReader() for _ in self._sources]
        for at, (reader, source) in enumerate(zip(readers, self._sources, strict=True)):
            content = pa.OSFile(source) if isinstance(source, str) else pa.BufferReader(source())
            metadata = self._footers[at]._metadata if self._footers else None
            reader.open(content, metadata=metadata, pre_buffer=False, page_checksum_verification=False)
        schema = readers[0].metadata.schema
        leaves = [schema.column(at) for at in range(len(schema))]
        if any([_element(c) for c in r.metadata.schema] != [_element(c) for c in leaves] for r in readers):
            raise RuntimeError("All sources must have the same schema")
        wanted = self._options._names
        chosen = [at for at, c in enumerate(leaves) if any(f"{c.path}.".startswith(f"{n}.") for n in wanted)]
        # An empty list means every row group.
        groups = self._options._groups or [list(range(reader.num_row_groups)) for reader in readers]
        tables = [
            reader.read_row_groups(some, column_indices=chosen, use_threads=False)
            for reader, some in zip(readers, groups, strict=True)
        ]
        plain = pa.schema(map(_plain, tables[0].schema))
        return pa.concat_tables(table.cast(plain) for table in tables), [leaves[at] for at in chosen]


def _element(column):
    return column.path, column.physical_type, column.converted_type, column.max_definition_level


def _plain(field):
    """Without what only the stored Arrow schema says, in which the sources of one read may differ."""
    kind = field.type
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_plain, kind))
    elif kind.num_fields:
        kind = pa.large_list(_plain(kind.value_field))
    return field.with_type(kind)


_parquet = {
    "ChunkedParquetReader": ChunkedParquetReader,
    "ParquetReaderOptions": ParquetReaderOptions,
    "ParquetReaderOptionsBuilder": ParquetReaderOptionsBuilder,
}
_io_members = {
    "SourceInfo": SourceInfo,
    "TableWithMetadata": TableWithMetadata,
    "parquet": SimpleNamespace(**_parquet),
}
MODULES = {
    "pylibcudf": {
        "Column": Column,
        "Table": Table,
        "io": SimpleNamespace(**_io_members),
        "hashing": SimpleNamespace(xxhash_64=xxhash_64),
        "unary": SimpleNamespace(is_valid=is_valid),
    },
    "pylibcudf.io": _io_members,
    "pylibcudf.io.parquet_metadata": {"FileMetaData": FileMetaData},
    "pylibcudf.types": {"DataType": DataType, "TypeId": TypeId},
    "pylibcudf.utils": {"HasCudaStream": object},
}

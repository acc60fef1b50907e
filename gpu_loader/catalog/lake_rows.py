"""A table's rows as Arrow, with its nested columns whole, for writing them elsewhere."""

from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from gpu_loader.catalog.catalog import Catalog
from gpu_loader.errors import ColumnError, FileError
from gpu_loader.parquet.opening import open_reader

_BATCH_ROWS = 2**16


def table_schema(catalog: Catalog) -> pa.Schema:
    """Without the facts that find a column in the files. Raises if some column cannot be read."""
    snapshot = catalog._data_set.snapshot
    assert snapshot is not None
    for leaf in catalog.leaves.values():
        if leaf.problem:
            raise ColumnError(leaf.problem)
    return pa.schema(list(_bare(pa.struct(snapshot.selected))))


def table_batches(catalog: Catalog, file: int) -> Iterator[pa.RecordBatch]:
    """The rows that the catalog holds of one file, in order and in `table_schema`."""
    schema, groups = table_schema(catalog), catalog.groups
    with closing(catalog.fetcher()) as fetcher:
        for entry in groups.of_file(file):
            index, columns = int(groups.index[entry]), range(len(fetcher.footer(file).schema.columns))
            kept, done = fetcher.match(file, index), 0
            held, first = kept.nonzero()[0], groups.skip[entry]
            kept[held[:first]] = kept[held[first + groups.rows[entry] :]] = False
            try:
                with fetcher.request(file, [index], columns, stream=True).open() as opened:
                    reader = open_reader(opened.source, opened.footer.metadata, stream=True)
                    for batch in reader.iter_batches(_BATCH_ROWS, [index], use_threads=False):
                        start, done = done, done + len(batch)
                        yield _conformed(catalog, file, batch, schema).filter(kept[start:done])
                if done != len(kept):
                    raise OSError(f"it holds {done:,} rows, and its footer says {len(kept):,}")
            except (pa.ArrowException, OSError) as error:
                raise FileError(
                    f"cannot decode {catalog.files[file]}, row group {index}: {error}; restore the file"
                ) from None


def _conformed(catalog: Catalog, file: int, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    def column(name: str) -> pa.Array:
        if name in catalog.leaves and catalog.leaves[name].partition:
            return pa.repeat(catalog.partition_value(file, name), len(batch))
        return batch[name] if name in stored else pa.nulls(len(batch))

    stored = set(batch.schema.names)
    return pa.record_batch([column(field.name).cast(field.type) for field in schema], schema=schema)


def _bare(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _bare(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(_bare(kind.key_type), _bare(kind.item_type))
    return pa.list_(_bare(kind.value_type)) if kind.num_fields else kind

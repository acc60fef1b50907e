import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from gpu_loader import Catalog


def table_of(catalog):
    return pa.concat_tables(pq.read_table(catalog.parquet_path(file)) for file in range(len(catalog.names)))


def put(path, text):
    data = text.encode() if isinstance(text, str) else text
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zst":
        data = pa.compress(data, "zstd", asbytes=True)
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
    return path


def read(path, text, **csv):
    return table_of(Catalog.scan(put(path, text), csv=csv))


def save(table, path):
    """In the format that the name tells. Delimited text parts a list's elements by a bar."""
    rows = table.to_pylist()
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".csv" in path.suffixes:
        lines = [table.column_names, *(map(_field, row.values()) for row in rows)]
        put(path, "".join(",".join(line) + "\n" for line in lines))
    elif ".jsonl" in path.suffixes:
        put(path, "".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".orc":
        orc.write_table(table, path)
    else:
        new = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
        with new(path, table.schema) as writer:
            writer.write_table(table, 7)
    return path


def _field(value):
    return "|".join(map(str, value)) if isinstance(value, list) else str(value)

"""Tables that deltalake and pyiceberg write, change and read, behind one face.

Neither library writes deletion vectors or position deletes, and deltalake renames no column. For those the
methods here stand in for Spark, and the libraries' own readers then say what the table holds.
"""

import base64
import json
import string
import uuid
import zlib
from unittest import mock
from urllib.parse import unquote

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyiceberg import manifest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.io.pyarrow import _pyarrow_to_schema_without_ids
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import IcebergType
from pyroaring import BitMap64

from tests.storage.servers import KEY_ID, SECRET, s3_filesystem

_ALPHANUMERIC = string.digits + string.ascii_lowercase + string.ascii_uppercase
_Z85 = str.maketrans(
    _ALPHANUMERIC[:10] + _ALPHANUMERIC[10:].swapcase() + "!#$%&()*+-;<=>?@^_`{|}~",
    _ALPHANUMERIC + ".-:+=^!/*?&<>()[]{}@%$#",
)


def _framed_bitmap(positions):
    """A deletion vector, which both formats store alike."""
    data = (1681511377).to_bytes(4, "little") + BitMap64(positions.tolist()).serialize()
    return len(data).to_bytes(4, "big") + data + zlib.crc32(data).to_bytes(4, "big")


class _Table:
    """In a directory, or with `port` at an s3:// location on that loopback port."""

    def __init__(self, location, port):
        self.location, self.files = str(location), s3_filesystem(port) if port else LocalFileSystem()

    def _put(self, location, data):
        with self.files.open_output_stream(location.split("://")[-1], compression=None) as stream:
            stream.write(data)

    def _positions(self, location, ids):
        """Where a data file has these values in its first column."""
        with pq.ParquetFile(location.split("://")[-1], filesystem=self.files) as file:
            return np.flatnonzero(np.isin(file.read(file.schema_arrow.names[:1])[0].to_numpy(), ids))


class Delta(_Table):
    def __init__(self, location, schema, keys=(), group_rows=4, port=None, mapping="name"):
        super().__init__(location, port)
        self.options = port and {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ALLOW_HTTP": "true",
        }
        self._group_rows, self._hidden = group_rows, []
        settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
        deltalake.DeltaTable.create(
            self.location,
            schema,
            partition_by=list(keys),
            configuration={name: value for name, value in settings.items() if value},
            storage_options=self.options,
        )

    def open(self, version=None):
        return deltalake.DeltaTable(self.location, version, self.options)

    def path(self):
        return self.location

    def version(self):
        return self.open().version()

    def data_files(self):
        return self.open().file_uris()

    def oracle(self, version=None):
        table = self.open(version)
        return pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))  # It gives string views.

    def append(self, rows):
        writing = deltalake.WriterProperties(max_row_group_size=self._group_rows, compression="SNAPPY")
        deltalake.write_deltalake(self.open(), rows, mode="append", writer_properties=writing)

    def delete(self, predicate):
        self.open().delete(predicate)

    def hide(self, ids):
        """Delete rows without rewriting their files."""
        self._hidden += list(ids)
        live, actions = set(pa.table(self.open().get_add_actions())["path"].to_pylist()), []
        for path, old in {add["path"]: add for add in self.logged("add") if add["path"] in live}.items():
            if len(positions := self._positions(f"{self.location}/{unquote(path)}", self._hidden)):
                name, framed = uuid.uuid4(), _framed_bitmap(positions)
                self._put(f"{self.location}/deletion_vector_{name}.bin", b"\1" + framed)
                vector = {
                    "storageType": "u",
                    "pathOrInlineDv": base64.b85encode(name.bytes).decode().translate(_Z85),
                    "offset": 1,
                    "sizeInBytes": len(framed) - 8,
                    "cardinality": len(positions),
                }
                removed = {"path": path, "dataChange": True, "deletionVector": old.get("deletionVector")}
                actions += [{"remove": removed}, {"add": old | {"deletionVector": vector}}]
        self.commit(*actions or [{"commitInfo": {}}])

    def add_column(self, name, kind):
        *parents, last = name.split(".")
        added = json.loads(deltalake.Schema.from_arrow(pa.schema({last: kind})).to_json())["fields"][0]
        number = 100 + self.version()
        added["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
        self._alter([*parents, None], lambda fields, _: fields.append(added), number)

    def rename(self, name, new):
        self._alter(name.split("."), lambda _, field: field.update(name=new))

    def drop(self, name):
        self._alter(name.split("."), list.remove)

    def retype(self, name, kind):
        self._alter(name.split("."), lambda _, field: field.update(type=kind))

    def _alter(self, path, change, last_id=None):
        metadata = self.logged("metaData")[-1]
        schema = json.loads(metadata["schemaString"])
        field = {"type": schema}
        for name in path:
            fields = field["type"].get("elementType", field["type"])["fields"]
            field = next((each for each in fields if each["name"] == name), None)
        change(fields, field)
        if last_id:
            metadata["configuration"]["delta.columnMapping.maxColumnId"] = str(last_id)
        self.commit({"metaData": metadata | {"schemaString": json.dumps(schema)}})

    def require(self, *features):
        """Add to what the table asks of its readers."""
        protocol = self.logged("protocol")[-1]
        more = {side: [*protocol[side], *features] for side in ("readerFeatures", "writerFeatures")}
        self.commit({"protocol": protocol | more})

    def commit(self, *actions):
        self._put(self._log_file(self.version() + 1), "\n".join(map(json.dumps, actions)).encode())

    def logged(self, kind):
        lines = []
        for version in range(self.version() + 1):
            with self.files.open_input_stream(self._log_file(version).split("://")[-1]) as stream:
                lines += stream.read().splitlines()
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def _log_file(self, version):
        return f"{self.location}/_delta_log/{version:020}.json"


class Iceberg(_Table):
    def __init__(self, location, schema, keys=(), group_rows=4, port=None, puffin=False):
        super().__init__(location, port)
        options = port and {
            "s3.endpoint": f"http://127.0.0.1:{port}",
            "s3.region": "us-east-1",
            "s3.access-key-id": KEY_ID,
            "s3.secret-access-key": SECRET,
        }
        catalog = InMemoryCatalog("tests", warehouse=self.location, **options or {})
        catalog.create_namespace("lake")
        settings = {"write.parquet.row-group-limit": group_rows, "write.parquet.compression-codec": "snappy"}
        self.table = catalog.create_table("lake.t", schema, self.location, properties=settings)
        self._puffin = puffin
        for key in keys:
            self.table.update_spec().add_identity(key).commit()

    def open(self, version=None):
        return self.table if version is None else self.table.scan(snapshot_id=version)

    def path(self):
        return self.table.metadata_location

    def version(self):
        return self.table.current_snapshot().snapshot_id

    def data_files(self):
        return [task.file.file_path for task in self.table.scan().plan_files()]

    def oracle(self, version=None):
        return self.table.scan(snapshot_id=version).to_arrow()

    def append(self, rows):
        self.table.append(rows)

    def delete(self, predicate):
        self.table.delete(predicate)

    def hide(self, ids):
        """Delete rows without rewriting their files: one delete file for each partition."""
        by_partition = {}
        for file in (task.file for task in self.table.scan().plan_files()):
            if len(positions := self._positions(file.file_path, list(ids))):
                by_partition.setdefault(file.partition, {})[file.file_path] = positions
        self.add_deletes(by_partition)

    def add_deletes(self, by_partition, content=DataFileContent.POSITION_DELETES):
        as_deletes = mock.patch.multiple(
            manifest.ManifestWriterV2,
            content=lambda _: manifest.ManifestContent.DELETES,
            _meta=property(lambda self: {**manifest.ManifestWriter._meta.fget(self), "content": "deletes"}),
        )
        with as_deletes, self.table.transaction() as change, change.update_snapshot().fast_append() as new:
            for partition, positions in by_partition.items():
                path = f"{self.location}/data/{uuid.uuid4()}-deletes"
                self._put(path, data := (_as_puffin if self._puffin else _as_parquet)(positions))
                file = DataFile.from_args(
                    content=content,
                    file_path=path,
                    file_format=FileFormat.PUFFIN if self._puffin else FileFormat.PARQUET,
                    partition=partition,
                    record_count=sum(map(len, positions.values())),
                    file_size_in_bytes=len(data),
                )
                file.spec_id = self.table.spec().spec_id
                new.append_data_file(file)

    def add_column(self, name, kind):
        field = _pyarrow_to_schema_without_ids(pa.schema({"x": kind})).fields[0]
        self.table.update_schema().add_column(tuple(name.split(".")), field.field_type).commit()

    def rename(self, name, new):
        self.table.update_schema().rename_column(name, new).commit()

    def drop(self, name):
        self.table.update_schema().delete_column(name).commit()

    def retype(self, name, kind):
        self.table.update_schema().update_column(name, IcebergType.model_validate(kind)).commit()


def _as_parquet(positions):
    paths = [path for path, rows in sorted(positions.items()) for _ in range(len(rows))]
    rows = np.concatenate([rows for _, rows in sorted(positions.items())])
    pq.write_table(pa.table({"file_path": paths, "pos": rows}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def _as_puffin(positions):
    data, blobs = b"PFA1", []
    for path, rows in positions.items():
        framed = _framed_bitmap(rows)
        place = {"offset": len(data), "length": len(framed), "snapshot-id": -1, "sequence-number": -1}
        facts = {"referenced-data-file": path, "cardinality": str(len(rows))}
        blobs.append({"type": "deletion-vector-v1", "fields": [], "properties": facts, **place})
        data += framed
    footer = json.dumps({"blobs": blobs}).encode()
    return data + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"

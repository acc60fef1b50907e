"""Footers on which pyarrow's accessors would abort the interpreter, and footers as arrays."""

import base64

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

from gpu_loader import Catalog, FileError


def test_levels_that_do_not_fit_the_schema(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [1, None, 3]}), path)
    path.write_bytes(path.read_bytes().replace(b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"))
    with pytest.raises(FileError, match=r"footer of .*a\.parquet is damaged"):
        Catalog.scan(path)


class PlainKeys(encryption.KmsClient):
    """A stand-in for a key service, which hides nothing."""

    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)


def test_an_encrypted_file_with_a_plain_footer(tmp_path):
    settings = encryption.EncryptionConfiguration("footer", column_keys={"key": ["x"]}, plaintext_footer=True)
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "a.parquet", encryption_properties=properties)
    with pytest.raises(FileError, match=r"a\.parquet is encrypted"):
        Catalog.scan(tmp_path)


def test_the_arrays_say_what_pyarrow_says_of_real_files(real_data):
    for path in sorted(real_data.rglob("*.parquet")):
        footer, metadata = Catalog.scan(path).fetcher().footer(0), pq.read_metadata(path)
        for column, stored in enumerate(footer.schema.columns):
            theirs = metadata.schema.column(column)
            assert (stored["greatest_level"], stored["lists"]) == (
                theirs.max_definition_level,
                theirs.max_repetition_level,
            )
            for group in range(metadata.num_row_groups):
                ours, theirs = footer.chunk(group, column), metadata.row_group(group).column(column)
                assert (ours["levels"], ours["size"]) == (theirs.num_values, theirs.total_compressed_size)

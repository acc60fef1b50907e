import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from gpu_loader import Catalog
from gpu_loader.errors import ArgumentError, FileError
from tests.catalog.tables import values


@pytest.fixture
def memory(clicks):
    filesystem = fsspec.filesystem("memory")
    filesystem.put(str(clicks), "/clicks", recursive=True)
    yield filesystem
    filesystem.rm("/clicks", recursive=True)


def test_other_file_systems_give_the_same_batches(clicks, memory):
    local, arrow = fsspec.filesystem("file"), pyarrow.fs.LocalFileSystem()
    expected = values(clicks, shuffle=True)
    for files, filesystem in [
        ("memory://clicks", None),
        ("memory://clicks/day=*/*.parquet", None),
        ("clicks", memory),
        ("memory://clicks", pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(memory))),
        (clicks, local),
        (clicks, arrow),
        (clicks.name, DirFileSystem(str(clicks.parent), local)),
        (clicks.name, pyarrow.fs.SubTreeFileSystem(str(clicks.parent), arrow)),
        (".", pyarrow.fs.SubTreeFileSystem(str(clicks), arrow)),
    ]:
        assert values(files, filesystem=filesystem, shuffle=True) == expected, files


def test_catalogs_on_either_side(memory, tmp_path):
    catalog = Catalog.scan("memory://clicks")
    assert catalog.save() == "memory://clicks/_gpu_loader.catalog"
    assert (
        Catalog.load("memory://clicks").files == Catalog.load(catalog.save(tmp_path)).files == catalog.files
    )
    bare = Catalog.scan("clicks", filesystem=memory)
    assert Catalog.load(bare.save(tmp_path), filesystem=memory).files == bare.files
    assert Catalog.load(bare.save(), filesystem=memory).files == bare.files


class Flaky(MemoryFileSystem):
    """Fails every other read and listing, and cuts some reads short."""

    cachable = False
    calls = 0

    def cat_file(self, path, start=None, end=None):
        self.calls += 1
        if self.calls % 4 == 0:
            raise ConnectionResetError(f"reset, with key {self.storage_options['client']['secret']}")
        return super().cat_file(path, start, end - (self.calls % 4 == 2))

    def ls(self, path, **options):
        if path.endswith("day=1") and not self.calls:
            self.calls += 1
            raise ConnectionResetError
        return super().ls(path, **options)


def test_short_reads_and_failed_listings_lose_no_rows(clicks, memory):
    flaky = Flaky(client={"secret": "hunter2"})
    catalog = Catalog.scan("clicks", filesystem=flaky, connections=1, filters=[("id", "<", 3000)])
    assert (len(catalog.files), values(catalog)) == (5, list(range(3000)))
    flaky.calls = 3
    with pytest.raises(FileError, match=r"reset, with key \*\*\*"):
        Catalog.scan("clicks/day=2/part 2.parquet", filesystem=flaky, retries=0)


@pytest.mark.parametrize(
    ("files", "options", "error", "message"),
    [
        ("nosuch://a", {}, FileError, "Protocol not known"),
        ("a", {"filesystem": "s3"}, ArgumentError, "pyarrow or fsspec"),
        (["memory://clicks", "other://clicks"], {}, ArgumentError, "different stores"),
        (["memory://clicks", "clicks"], {}, ArgumentError, "both local paths and"),
        ("memory://clicks", {"timeout": 0}, ArgumentError, "timeout=0"),
        ("memory://clicks", {"connections": 0}, ArgumentError, "connections=0"),
        ("memory://clicks", {"retry": 1}, ArgumentError, "unknown argument retry="),
        ("memory://clicks", {"cache_dir": __file__}, FileError, "cache_dir="),
    ],
)
def test_bad_arguments(files, options, error, message):
    with pytest.raises(error, match=message):
        Catalog.scan(files, **options)

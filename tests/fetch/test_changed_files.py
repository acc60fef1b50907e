import os

import numpy as np
import psutil
import pytest

from gpu_loader import Catalog, Loader
from gpu_loader.errors import FileError
from tests.catalog.tables import values, write

PLAIN = {"compression": "none", "use_dictionary": False}


def rewrite(path, ids):
    """With a later time even where the clock is coarse."""
    before = path.stat()
    write(path, {"id": ids}, **PLAIN)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))
    assert path.stat().st_size == before.st_size


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.parquet", {"id": [1, 2, 3, 9]}, **PLAIN)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "change",
    [os.unlink, lambda path: os.truncate(path, 50), lambda path: rewrite(path, [5, 6, 7, 8])],
    ids=["deleted", "cut short", "same size"],
)
def test_a_change_after_the_scan_is_named(path, saved, change):
    catalog = Catalog.scan(path)
    catalog = Catalog.load(catalog.save()) if saved else catalog
    change(path)
    with pytest.raises(FileError, match=r"a\.parquet (has changed|does not exist)"):
        values(catalog)


def test_other_rows_under_the_same_footer_are_noticed_by_their_time(path):
    catalog = Catalog.scan(path)
    rewrite(path, [9, 3, 2, 1])
    with pytest.raises(FileError, match="written again"):
        values(catalog)


def test_a_saved_filter_notices_another_count(path):
    saved = Catalog.scan(path, filters=[("id", ">", 4)]).save()
    rewrite(path, [1, 7, 8, 9])
    with pytest.raises(FileError, match="and now 3 do"):
        values(Catalog.load(saved))


def test_a_change_while_decoding_is_noticed(path):
    request = Catalog.load(Catalog.scan(path).save()).fetcher().request(0, [0], [0])
    with pytest.raises(FileError, match="written again"), request.open():
        rewrite(path, [9, 3, 2, 1])


def test_truncation_in_the_middle_of_an_epoch(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": np.arange(20_000)}, row_group_size=100)
    batches = iter(Loader(path, batch_size=100, shuffle_buffer=100))
    next(batches)
    os.truncate(path, 1000)
    with pytest.raises(FileError, match=r"a\.parquet has changed"):
        list(batches)


def test_a_request_holds_a_descriptor_only_while_open(path):
    fetcher, process = Catalog.scan(path).fetcher(), psutil.Process()
    request = fetcher.request(0, [0], [0])
    with request.open() as first, request.open() as second:
        assert first.footer is second.footer
        assert str(path) in [file.path for file in process.open_files()]
    assert str(path) not in [file.path for file in process.open_files()]
    assert request.nbytes == first.footer.metadata.row_group(0).column(0).total_compressed_size
    fetcher.close()
    with pytest.raises(FileError, match="closed"), request.open():
        pass

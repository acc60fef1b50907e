import os
import shutil
import sys

import numpy as np
import psutil
import pytest

from gpu_loader import Catalog, Loader
from gpu_loader.errors import FileError
from tests.catalog.tables import values, write, write_ids
from tests.jobs import python, run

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


@pytest.mark.parametrize("saved", [False, True])
def test_a_file_that_was_only_touched(tmp_path, saved):
    path = write(tmp_path / "a.parquet", {"id": np.arange(3000)}, row_group_size=100)

    def touched_meanwhile(**options):
        catalog = (
            Catalog.load(Catalog.scan(path).save(), **options) if saved else Catalog.scan(path, **options)
        )
        for batch in Loader(catalog, batch_size=100, shuffle_buffer=100):
            os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))
            yield from batch["id"].tolist()

    with pytest.raises(FileError, match=r"only its time differs.*check_times=False"):
        list(touched_meanwhile())
    assert list(touched_meanwhile(check_times=False)) == list(range(3000))


def test_without_times_another_footer_is_still_noticed(path):
    loader = Loader(Catalog.scan(path, check_times=False))
    list(loader)
    rewrite(path, [5, 6, 7, 8])
    with pytest.raises(FileError, match="its footer differs"):
        list(loader)


# A stand-in for a network mount, which disowns the descriptor of every 7th read, 30 times over.
STALE_MOUNT = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>
static int reads, stale[4096];
ssize_t pread(int file, void *out, size_t size, off_t at) {
    if (!stale[file] && ++reads % 7 == 0 && reads <= 210) stale[file] = fputs("disowned\\n", stdout) >= 0;
    if (stale[file]) return errno = ESTALE, -1;
    return ((__typeof__(&pread))dlsym(RTLD_NEXT, "pread64"))(file, out, size, at);
}
ssize_t pread64(int file, void *out, size_t size, off_t at) { return pread(file, out, size, at); }
int close(int file) {
    if (file >= 0 && file < 4096) stale[file] = 0;
    return ((__typeof__(&close))dlsym(RTLD_NEXT, "close"))(file);
}
"""
READ_ALL = """
import sys
from gpu_loader import Column, Loader
columns = {"id": "id", "raw": Column("id", raw=True)}
for buffer in (1000, 10):
    options = {"filters": [("id", "!=", 77)], "shuffle_buffer": buffer, "threads": 1}
    batches = list(Loader(sys.argv[1], columns=columns, **options))
    for name in columns:
        assert [n for batch in batches for n in batch[name].tolist()] == [n for n in range(800) if n != 77]
"""


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs a C compiler on Linux")
def test_a_file_is_opened_again_after_a_stale_handle(tmp_path):
    write_ids(tmp_path / "data", [f"{n}.parquet" for n in range(8)], rows=100, row_group_size=50)
    (tmp_path / "mount.c").write_text(STALE_MOUNT)
    run(["cc", "-shared", "-fPIC", "-o", tmp_path / "mount.so", tmp_path / "mount.c", "-ldl"])
    job = run(python("-c", READ_ALL, tmp_path / "data"), env={"LD_PRELOAD": tmp_path / "mount.so"})
    assert job.stdout.count("disowned") > 10

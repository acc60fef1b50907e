"""S3 when all goes well. The quick suite runs these against moto, and the slow one against MinIO."""

import pickle
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from gpu_loader import Catalog, Loader
from gpu_loader.cli.main import main
from gpu_loader.errors import ArgumentError, FileError
from tests.catalog.tables import values, write
from tests.storage.servers import KEY_ID, SECRET, s3_filesystem


def chunk_bytes(folder, names):
    files = map(pq.read_metadata, folder.rglob("*.parquet"))
    groups = [file.row_group(at) for file in files for at in range(file.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)


def test_every_way_to_name_a_bucket_gives_the_local_catalog(bucket, clicks, monkeypatch):
    local, name = Catalog.scan(clicks), bucket.name
    uri, filesystem = bucket.upload(clicks, "t/"), s3_filesystem(bucket.proxy.port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bucket.proxy.port}")
    catalogs = [
        Catalog.scan(uri),
        Catalog.scan(f"s3://{name}/t"),
        Catalog.scan(uri.replace("%2F", "/").replace("%2B", "+")),
        Catalog.scan(bucket.uri("t/day=?/*.parquet")),
        Catalog.scan(bucket.uri("t/**/part*")),
        Catalog.scan([bucket.uri(f"t/{file}") for file in reversed(local.names)]),
        Catalog.scan(f"s3://{name}/t/", filesystem=filesystem),
    ]
    for catalog in catalogs:
        assert (catalog.fingerprint, catalog.files[0]) == (
            local.fingerprint,
            f"s3://{name}/t/day=0/part 0.parquet",
        )
    assert Catalog.scan(f"{name}/t", filesystem=filesystem).fingerprint == local.fingerprint
    copy = pickle.loads(pickle.dumps(catalogs[0]))  # noqa: S301
    assert values(copy, "a", shuffle=True) == values(local, "a", shuffle=True)


def test_a_listing_of_several_pages(bucket, tmp_path):
    data = write(tmp_path / "a.parquet", {"id": [1]}).read_bytes()
    if bucket.server == "moto":  # It is slow to fill, and checks no signatures, so shorten its pages.
        bucket.proxy.fault = lambda request: setattr(
            request, "path", request.path.replace("keys=1000", "keys=2")
        )
    with ThreadPoolExecutor(4) as pool:
        count = 5 if bucket.server == "moto" else 1001
        list(pool.map(lambda number: bucket.put(f"m{number}.crc", b""), range(count)))
    for name in ("a.parquet", "z.parquet"):
        bucket.put(name, data)
    for pattern in ("", "*.parquet"):
        assert Catalog.scan(bucket.uri(pattern)).names == ("a.parquet", "z.parquet")
    assert any("continuation-token" in exchange.path for exchange in bucket.proxy.log)


@pytest.mark.parametrize("shuffle", [False, True])
def test_four_ranks_fetch_little_more_than_the_chosen_columns(bucket, clicks, shuffle):
    catalog, columns = Catalog.scan(bucket.upload(clicks)), ["id", "a", "d", "e"]
    bucket.proxy.log.clear()
    ids = values(catalog, ranks=4, columns=columns, shuffle=shuffle, shuffle_buffer=7000)
    assert sorted(ids) == list(range(catalog.num_rows))
    reads = bucket.proxy.reads()
    assert 1 <= sum(read.sent for read in reads) / chunk_bytes(clicks, columns) <= 1.15
    assert len(reads) < 3 * len(catalog.groups)  # Neighbouring chunks come in one request.


def test_requests_overlap_up_to_the_limit(bucket, clicks):
    catalog = Catalog.scan(bucket.upload(clicks), connections=6)
    bucket.proxy.delay, bucket.proxy.most_at_once = 0.05, 0
    assert len(values(catalog)) == catalog.num_rows
    assert 3 <= bucket.proxy.most_at_once <= 6


def test_a_filter_reads_each_footer_once_and_only_its_own_column(bucket, clicks):
    expression = (pc.field("c") < 0.3) & (pc.field("day") == 1)
    catalog = Catalog.scan(bucket.upload(clicks), filters=expression)
    ends = {f"-{path.stat().st_size - 1}" for path in clicks.rglob("*.parquet")}
    chunks = [read for read in bucket.proxy.reads() if not read.range.endswith(tuple(ends))]
    assert len(bucket.proxy.reads()) - len(chunks) == len(ends)
    assert 0 < sum(read.sent for read in chunks) < 1.2 * chunk_bytes(clicks / "day=1", ["c"])
    assert values(catalog, ranks=2, shuffle=True) == values(clicks, ranks=2, shuffle=True, filters=expression)


def test_a_huge_row_group_is_streamed(bucket, tmp_path):
    ids = np.random.default_rng(0).integers(2**62, size=1_000_000)
    write(tmp_path / "a.parquet", {"other": ids, "id": ids}, row_group_size=len(ids))
    catalog = Catalog.scan(bucket.upload(tmp_path))
    bucket.proxy.log.clear()
    assert values(catalog, shuffle_buffer=50_000) == ids.tolist()
    sizes = [read.sent for read in bucket.proxy.reads()]
    assert max(sizes) <= 2**20
    assert sum(sizes) <= 1.05 * chunk_bytes(tmp_path, ["id"])


def test_a_catalog_in_the_bucket_moves_with_its_data(bucket, clicks, tmp_path):
    assert main(["index", "-q", bucket.upload(clicks)]) == 0
    bucket.proxy.log.clear()
    catalog = Catalog.load(bucket.uri())
    assert all("_gpu_loader.catalog" in read.path for read in bucket.proxy.reads())
    assert values(catalog) == values(clicks)
    catalog.save(f"s3://{bucket.name}/indexes/second")
    assert Catalog.load(bucket.uri("indexes/second")).files == catalog.files
    copy = shutil.copytree(clicks, tmp_path / "copy")
    assert Catalog.load(bucket.uri(), root=copy).files[0].startswith(str(copy))


def test_credentials_stay_out_of_all_that_is_shown_or_stored(bucket, clicks, tmp_path):
    loader = Loader(bucket.upload(clicks))
    catalog = loader.catalog
    with zipfile.ZipFile(catalog.save(tmp_path)) as archive:
        texts = [archive.read(name) for name in archive.namelist()]
    texts += [loader, loader.state_dict(), loader.stats, catalog, catalog.files, catalog.leaves]
    assert Catalog.load(tmp_path).files == catalog.files  # The keys now come from the environment.
    bucket.proxy.fault = lambda request: "403" if request.command == "GET" else None
    for fail in (
        lambda: next(iter(loader)),
        lambda: Loader(bucket.uri()),
        lambda: Loader([bucket.uri(), "a"]),
    ):
        with pytest.raises((FileError, ArgumentError)) as caught:
            fail()
        texts += [caught.value, caught.value.__cause__, caught.value.__context__]
    for secret in (KEY_ID, *SECRET.replace("+", "/").split("/")[:2]):
        assert secret not in repr(texts)


def test_a_listing_that_enters_a_delta_table_is_refused(bucket, clicks):
    bucket.upload(clicks, "t/")
    bucket.put("t/_delta_log/0.json", b"{}")
    for path in ("", "t/day=1"):
        with pytest.raises(FileError, match=f"s3://{bucket.name}/t is a Delta table"):
            Catalog.scan(bucket.uri(path))


def test_a_second_epoch_comes_from_the_cache(bucket, clicks, tmp_path):
    catalog = Catalog.scan(bucket.upload(clicks), cache_dir=tmp_path)
    values(catalog, shuffle=True, shuffle_buffer=8000)
    bucket.proxy.log.clear()
    assert values(catalog, ranks=2, shuffle=True, seed=1) == values(clicks, ranks=2, shuffle=True, seed=1)
    assert bucket.proxy.reads() == []


def test_the_cache_never_serves_an_old_version(bucket, tmp_path):
    for ids in ([1, 2, 3], [3, 2, 1]):  # The same size and the same footer.
        write(tmp_path / "data/a.parquet", {"id": ids}, compression="none")
        assert values(Catalog.scan(bucket.upload(tmp_path / "data"), cache_dir=tmp_path / "cache")) == ids

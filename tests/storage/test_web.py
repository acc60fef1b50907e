"""`https://` through fsspec, and `hf://` through huggingface_hub against a stand-in hub."""

import ssl

import pytest
from fsspec.implementations.http import HTTPFileSystem
from huggingface_hub import constants

from gpu_loader import Catalog, FileError
from tests.catalog.tables import values, write
from tests.storage.web import REPOSITORY, Web, certificate

HUB = f"hf://{REPOSITORY}"


@pytest.fixture
def https(tmp_path):
    """The server, and a function that scans one of its files."""
    context, authority = certificate(tmp_path)
    filesystem = HTTPFileSystem(ssl=ssl.create_default_context(cafile=authority), skip_instance_cache=True)
    for name in ("a.parquet", "status=404/a.parquet"):
        write(tmp_path / name, {"id": range(100)})
    with Web(tmp_path, context) as web:
        yield web, lambda name, **options: Catalog.scan(f"{web.url}/{name}", filesystem=filesystem, **options)


@pytest.mark.parametrize("name", ["a.parquet", "status=404/a.parquet"])
@pytest.mark.parametrize("fault", [408, 429, 500, 503, "drop"])
def test_a_passing_fault_is_retried(https, name, fault):
    web, scan = https
    # fsspec follows a failed HEAD with a GET, and aiohttp tries a dropped connection twice.
    faults = iter([fault] * 4)
    web.fault = lambda request: next(faults, None)
    catalog = scan(name)
    assert next(faults, "all used") == "all used"
    faults = iter([fault] * 4)
    assert values(catalog) == list(range(100))
    assert next(faults, "all used") == "all used"


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (503, "cannot reach .* after 3 tries .*503", 3),
        (401, "access was refused", 1),
        (403, "access was refused", 1),
        (404, "does not exist", 1),
    ],
)
def test_a_lasting_fault_is_called_by_its_name(https, status, message, tries):
    web, scan = https
    web.fault = lambda request: status
    with pytest.raises(FileError, match=message):
        scan("a.parquet", retries=2)
    assert len(web.log) == 2 * tries


def test_a_server_that_is_gone_or_not_trusted_is_no_missing_file(https):
    web, scan = https
    with pytest.raises(FileError, match="certificate is not trusted"):
        Catalog.scan(f"{web.url}/a.parquet")
    web.__exit__()
    with pytest.raises(FileError, match="cannot reach"):
        scan("a.parquet", retries=1)


def test_a_server_without_ranges_is_named(https, tmp_path):
    web, scan = https
    write(tmp_path / "large.parquet", {"id": range(100_000)})
    web.ranges = False
    with pytest.raises(FileError, match="supports ranges"):
        scan("large.parquet")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Web(tmp_path / "repository") as web:
        # The library has read its variables on import.
        monkeypatch.setattr(constants, "ENDPOINT", web.url)
        template = web.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
            monkeypatch.setattr(constants, name, True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.HfFileSystem.cachable", False)
        yield web


def listings(hub):
    return sorted(path.partition("/tree/main")[2] for path, _ in hub.log if "/tree/" in path)


@pytest.mark.parametrize("form", ["directory", "glob", "list", "saved catalog"])
def test_the_hub_is_not_listed_for_each_file(hub, tmp_path, form):
    for number in range(20):
        write(hub.folder / f"data/{number}.parquet", {"id": [2 * number, 2 * number + 1]})
    files = {"glob": f"{HUB}/data/*.parquet", "list": [f"{HUB}/data/{n}.parquet" for n in range(20)]}
    catalog = Catalog.scan(files.get(form, f"{HUB}/data"))
    if form == "saved catalog":
        hub.log.clear()
        catalog = Catalog.load(catalog.save(tmp_path))
    assert 1 <= len(listings(hub)) <= 5
    hub.log.clear()
    assert values(catalog) == list(range(40))
    assert listings(hub) == []


def test_the_hub_sends_only_the_chosen_columns(hub):
    path = hub.folder / "a.parquet"
    write(path, {name: range(50_000) for name in ("id", *"abcdefghi")})
    catalog = Catalog.scan(HUB)
    hub.log.clear()
    assert values(catalog, columns=["id"]) == list(range(50_000))
    assert sum(sent for _, sent in hub.log) < path.stat().st_size / 5


def test_a_file_that_is_pushed_during_a_pass_is_noticed(hub):
    write(hub.folder / "a.parquet", {"id": [0, 1, 2, 3]}, compression="none")
    fetcher = Catalog.scan(HUB).fetcher()
    with fetcher.request(0, [0], [0]).open():
        write(hub.folder / "a.parquet", {"id": [3, 2, 1, 0]}, compression="none")
    with pytest.raises(FileError, match=r"a\.parquet has changed"), fetcher.request(0, [0], [0]).open():
        pass


def test_a_new_scan_sees_new_files_through_a_shared_file_system(hub):
    from huggingface_hub import HfFileSystem

    filesystem = HfFileSystem()
    for name in ("a", "b"):
        write(hub.folder / f"{name}.parquet", {"id": [ord(name)]})
        assert values(Catalog.scan(f"{HUB}/{name}.parquet", filesystem=filesystem)) == [ord(name)]


def test_offline_mode_is_not_waited_out(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FileError, match="while HF_HUB_OFFLINE is set"):
        Catalog.scan(f"{HUB}/data")


def test_a_busy_hub_is_asked_again(hub):
    write(hub.folder / "status=404/a.parquet", {"id": [1, 2]})
    catalog, faults = Catalog.scan(HUB), iter([503, 429])
    hub.fault = lambda request: next(faults, None) if request.command == "HEAD" else None
    assert values(catalog) == [1, 2]
    assert next(faults, "all used") == "all used"

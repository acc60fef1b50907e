import pytest

from gpu_loader.engines.arrow import engine, filling
from gpu_loader.engines.arrow.chunks import RowGroup


@pytest.fixture
def direct(monkeypatch):
    """Offers even the smallest row group to the direct page decoder. Gives the columns that it took."""
    taken, decode = set(), RowGroup.decode

    def noted(self, feature, place):
        coded = decode(self, feature, place)
        if coded is not None:
            taken.add(feature.leaf.name)
        return coded

    monkeypatch.setattr(engine, "DIRECT_ROWS", 1)
    monkeypatch.setattr(filling, "RUN_ROWS", 1)
    monkeypatch.setattr(RowGroup, "decode", noted)
    return taken


@pytest.fixture(params=["pyarrow", "direct"])
def decoder(request):
    """Runs a test as it stands, and again with the direct decoder, which must then take some column."""
    taken = request.getfixturevalue("direct") if request.param == "direct" else None
    yield
    assert taken is None or taken

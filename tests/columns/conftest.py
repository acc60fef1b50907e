import pytest

from tests.engines.arrow.decoders import decoding


@pytest.fixture(params=["kernels", "pyarrow"])
def decoder(request):
    """Runs a test as it stands, and again with pyarrow decoding every column."""
    with decoding(kernels=request.param == "kernels"):
        yield

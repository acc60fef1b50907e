import pytest

from tests.loader.ids import write_ids


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """203 rows in uneven files, one of them empty."""
    folder = tmp_path_factory.mktemp("uneven")
    write_ids(folder, [[20, 20, 7], [], [1], [35, 35, 35, 9], [18, 23]])
    return folder

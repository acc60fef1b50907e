import re

from tests.docs.pages import PAGES, ROOT
from tests.jobs import python, run


def test_the_manual_builds_in_strict_mode(tmp_path):
    run(python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path), cwd=ROOT)
    assert "load_state_dict" in (tmp_path / "api/index.html").read_text()


def test_the_files_that_the_pages_name_exist():
    text = "\n".join(page.read_text() for page in PAGES)
    paths = re.findall(r"[`( ]((?:tests|examples|benchmarks|docker|docs|notebooks)/[\w./-]*)", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []

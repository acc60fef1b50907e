"""Every Python block of the manual runs: a page in order, in a process and a folder of its own."""

import re
from contextlib import contextmanager

import pytest

from tests.docs.pages import PAGES, ROOT, python_of
from tests.jobs import BIN, python, run, venv
from tests.storage import servers

# The pages whose frameworks only `make test-all` installs.
VENVS = {"trainer.md": "trainer", "keras-and-jax.md": "keras"}


def run_page(page, scratch, **options):
    bin = venv(VENVS[page.name]) if page.name in VENVS else BIN
    return run(python(ROOT / "tests/docs/pages.py", page, bin=bin), cwd=scratch, **options)


@contextmanager
def store_for(code, scratch):
    """The environment in which `s3://bucket/clicks` is a copy of the scratch folder's data, on loopback."""
    stores = set(re.findall(r"\w+://[\w.:@-]*", code)) - {"file://"}
    assert stores <= {"s3://bucket"}, "the tests serve only s3://bucket; a page must not reach anything else"
    if not stores:
        yield servers.ENVIRONMENT
        return
    with servers.s3_server("moto") as port:
        filesystem = servers.s3_filesystem(port)
        filesystem.create_dir("bucket")
        for path in scratch.rglob("*.parquet"):
            with filesystem.open_output_stream(f"bucket/{path.relative_to(scratch)}") as stream:
                stream.write(path.read_bytes())
        url = f"http://127.0.0.1:{port}"
        yield {**servers.ENVIRONMENT, "AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": url}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in VENVS)) for page in PAGES],
)
def test_page(page, scratch):
    text = page.read_text()
    code = python_of(text)
    assert bool(code) == ("```python" in text)
    if code:
        with store_for(code, scratch) as environment:
            run_page(page, scratch, env=environment)


def test_a_failing_block_fails_its_page_at_the_right_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n- In a list:\n\n  ```python\n  assert x == 2\n  ```\n")
    job = run_page(page, tmp_path, check=False)
    assert job.returncode == 1
    assert '"page.md.py", line 8' in job.stdout
    assert "AssertionError" in job.stdout


@pytest.mark.parametrize("text", ["```py\nx\n```", "```\nx\n```", "~~~python3\nx\n~~~", "```python\nx"])
def test_a_block_that_would_not_run_is_refused(text):
    with pytest.raises(ValueError, match="block"):
        python_of(text)

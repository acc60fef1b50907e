"""A pytest plugin for `make gpu-report`, whose machine may lack what other tests import."""

import re
from pathlib import Path

import pytest

_MENTION = re.compile(r"mark\.gpu|def test\w+\([^)]*\btarget\b")
_MISSING = re.compile(r"No module named '(?!gpu_loader|tests|benchmarks)(\w+)'")
_FILES = [path for path in Path(__file__).parent.rglob("test_*.py") if _MENTION.search(path.read_text())]


def pytest_ignore_collect(collection_path):
    return None if any(path.is_relative_to(collection_path) for path in _FILES) else True


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Tests that need another package are skipped, and named in the summary."""
    report = yield
    if report.failed and (missing := _MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"needs {missing[1]}")
    return report

"""A short, seeded run of what `python -m tests.fuzz.run` does for as long as it is told to."""

from collections import Counter

import pytest

from tests.fuzz.cases import CASES
from tests.jobs import ROOT, python, run


@pytest.mark.parametrize(
    ("parser", "seeds", "common"),
    [
        ("pages", 400, {"both read", "both refuse"}),
        ("footer", 300, {"read", "refused by the scan"}),
        ("snappy", 4000, {"read", "refused"}),
    ],
)
def test_damage_is_refused_or_read_as_pyarrow_reads_it(tmp_path, parser, seeds, common):
    outcomes = Counter(CASES[parser](seed, tmp_path) for seed in range(0, 3 * seeds, 3))
    assert all(outcomes[each] > seeds / 10 for each in common), outcomes


@pytest.mark.slow
@pytest.mark.parametrize("parser", CASES)
def test_with_bounds_checks(parser):
    assert "cases" in run(python("-m", "tests.fuzz.run", parser, 20), cwd=ROOT, timeout=280).stdout


@pytest.mark.slow
def test_the_bounds_checks_find_a_stray_write():
    job = run(python("-m", "tests.fuzz.run", "stray", 1), cwd=ROOT, check=False)
    assert (job.returncode != 0, "out of bounds" in job.stdout) == (True, True)

"""Each release of torch on PyPI resolves beside one of the CUDA extras, as docs/install.md says."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.jobs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
ROWS = re.findall(
    r"(?m)^\| (2\.[\d., ]+) \| `(cuda1\d)` \| ([\d.]+) \|$", (ROOT / "docs/install.md").read_text()
)
DOCUMENTED = [(torch, extra, cudf) for torches, extra, cudf in ROWS for torch in torches.split(", ")]


def test_the_table_leaves_out_no_torch():
    assert [torch for torch, _, _ in DOCUMENTED] == [f"2.{6 + at}" for at in range(max(11, len(DOCUMENTED)))]


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_the_ends_that_are_tested_are_those_that_are_declared(extra):
    oldest, newest = (
        int(re.search(r"pylibcudf-cu\d+==26\.(\d+)", (ROOT / f"requirements/{name}.txt").read_text())[1])
        for name in ("gpu-stubs-oldest", "gpu-stubs")
    )
    assert f"pylibcudf-cu{extra[-2:]}>=26.{oldest},<26.{newest + 1}" in EXTRAS[extra]


@pytest.mark.slow
@pytest.mark.parametrize(("torch", "extra", "cudf"), DOCUMENTED)
def test_the_extra_resolves_beside_torch(torch, extra, cudf):
    wanted = "\n".join([*PROJECT["dependencies"], *EXTRAS[extra], f"torch=={torch}.*"])
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--only-binary", ":all:"]
    command += ["--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_28"]
    done = subprocess.run(command, input=wanted, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pins, major = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", done.stdout)), extra[-2:]
    shown = ("torch", f"pylibcudf-cu{major}", f"cupy-cuda{major}x")
    print(f"\n{extra}:", ", ".join(f"{name} {pins[name]}" for name in shown), end=" ")
    assert pins[shown[1]].startswith(f"{cudf}.")
    assert any("nvjitlink" in name for name in pins)  # pylibcudf 26.6 needs it, and does not say so.
    # An extra for another major version of CUDA than torch's may resolve too, and would load two runtimes.
    runtimes = {version.split(".")[0] for name, version in pins.items() if "cuda-runtime" in name}
    assert runtimes == {major}

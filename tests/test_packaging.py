"""Install the package as a user would, away from the checkout, with only its required dependencies."""

import tomllib

import pytest

from tests.jobs import ROOT, python, run


def test_the_floors_that_are_tested_are_those_that_are_declared():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    tested = dict(
        line.split("==")
        for line in (ROOT / "requirements/floors.txt").read_text().splitlines()
        if "==" in line
    )
    for name, floor in (each.split(">=") for each in declared):
        assert f"{tested[name]}.".startswith(f"{floor}."), name


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    run(python("-m", "build", "--outdir", tmp_path / "dist", ROOT), timeout=300)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(python("-m", "venv", tmp_path / "venv"))
    bin = tmp_path / "venv/bin"
    # One venv serves both, so that torch is installed only once.
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run([bin / "pip", "install", "--constraint", ROOT / "constraints.txt", source], timeout=1200)
        (package,) = (tmp_path / "venv").glob("lib/*/site-packages/gpu_loader")
        assert (package / "py.typed").exists()
        output = run([bin / "gpu-loader", "demo", "--epochs", 1], cwd=tmp_path, timeout=300).stdout
        assert "150,003" in output.splitlines()[-1]
        run([bin / "pip", "uninstall", "--yes", "gpu-loader"])

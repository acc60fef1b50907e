"""The notebooks run the recipes and assert their own claims, so running them is the test of both."""

import re

import pytest

from tests.notebooks.execution import NOTEBOOKS, executed, read

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def text_of(notebook):
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs(notebook))


def test_it_runs_and_draws_its_plots(path):
    fresh = executed(path)
    assert plots(fresh) == plots(read(path)) > 0
    assert "LoaderWarning" not in text_of(fresh)


def test_the_saved_outputs_are_of_one_clean_run(path):
    saved = read(path)
    counts = [cell.execution_count for cell in code_cells(saved)]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebooks`"
    assert not [output for output in outputs(saved) if output.get("name") == "stderr"]
    assert not re.findall(r"(?<![\w.])/\w+/\S+", text_of(saved)), "an output shows an absolute path"


def test_its_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)#]+)", prose)
    assert links
    assert [link for link in links if not (path.parent / link).exists()] == []


def test_the_example_that_it_shows_is_today_s(path):
    for cell in code_cells(read(path)):
        for name in re.findall(r'copy_example\("(.+)"\)', cell.source):
            source = (path.parents[1] / "examples" / name).read_text()
            assert source in cell.outputs[0].data["text/markdown"], "run `make notebooks`"

"""The manual's pages, and the Python in them. As a script, runs one page in the working directory."""

import re
import runpy
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(r"(?P<indent> *)(?P<marks>```+|~~~+) *(?P<language>.*)")
# Any other label is refused, so that `py` or a missing label cannot hide code from the tests.
_NOT_PYTHON = {"bash", "console", "json", "text", "toml", "yaml"}


def python_of(text):
    """A page's Python blocks as one script, in which each line keeps the number that it has on the page."""
    lines, opened = [], None
    for number, line in enumerate(text.splitlines(), 1):
        code = ""
        if not opened:
            opened = _FENCE.fullmatch(line)
            if opened and opened["language"] not in {"python", *_NOT_PYTHON}:
                raise ValueError(f"line {number}: label the block python, or one of {sorted(_NOT_PYTHON)}")
        elif line.strip() == opened["marks"]:
            opened = None
        elif opened["language"] == "python":
            code = line.removeprefix(opened["indent"])
        lines.append(code)
    if opened:
        raise ValueError("the last block is never closed")
    return "\n".join(lines).rstrip()


if __name__ == "__main__":
    from gpu_loader import LoaderWarning

    # A reader who copies an example should not be warned by it.
    warnings.simplefilter("error", LoaderWarning)
    page = Path(sys.argv.pop())
    script = Path(f"{page.name}.py")
    script.write_text(python_of(page.read_text()))
    runpy.run_path(str(script), run_name="__main__")

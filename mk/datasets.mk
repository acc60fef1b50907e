# A Hugging Face `Dataset` as a source, and the other slow tests of conversion.
SLOW_SUITES += test-datasets
.PHONY: test-datasets

.venvs/datasets/.ready: requirements/datasets.txt .venvs/datasets/pyvenv.cfg
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --requirement $<
	touch $@

test-datasets: .venvs/datasets/.ready
	$(BIN)/python -m pytest -m slow tests/sources/converting tests/cli/test_convert.py

# The manual and the notebooks. `make test` builds the one and runs the other, through tests/.
.PHONY: docs notebooks

docs: .venv/.test
	$(BIN)/mkdocs build --strict

notebooks: .venv/.test
	$(BIN)/python tests/notebooks/execution.py notebooks/*.ipynb

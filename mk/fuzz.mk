# The parsers, fuzzed with bounds checks. Needs a C compiler.
SLOW_SUITES += test-fuzz
.PHONY: test-fuzz

test-fuzz: .venv/.test
	$(BIN)/python -m pytest -m slow tests/fuzz

# The package as users get it: a wheel and the last commit, installed in a new venv outside the checkout.
SLOW_SUITES += test-release
.PHONY: test-release

test-release: .venv/.test
	$(BIN)/python -m pytest -m slow tests/test_packaging.py

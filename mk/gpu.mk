# cuDF and CuPy: their stubs for mypy, their real host-side code, and the tests that need a GPU.
LINT_NEEDS += .venvs/stubs/.ready
SLOW_SUITES += test-cudf-packages
.PHONY: test-gpu test-cudf-packages lint-docker

# Outside .venv, where the packages would count as installed although they lack their libraries.
.venvs/stubs/.ready: requirements/gpu-stubs.txt | .venv/.demo
	rm -rf $(@D)
	$(BIN)/python $(PIP_INSTALL) --no-deps --no-compile --target $(@D) --requirement $< \
		--only-binary :all: --platform manylinux_2_28_x86_64
	find $(@D) -type f ! -name '*.pyi' ! -name '*.py' ! -name py.typed -delete
	touch $@

# About 1.1 GB. Needs Linux, and no GPU.
.venvs/cudf/.ready: requirements/gpu-packages.txt requirements/gpu-stubs.txt .venvs/cudf/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

test-cudf-packages: .venvs/cudf/.ready .venvs/stubs/.ready
	.venvs/cudf/bin/python -m pytest -m slow tests/engines/cudf

# Runs in the environment at hand, which needs pytest and a CUDA build of torch. Without a GPU it fails.
test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch sees no GPU')"
	$(PYTHON) -m pytest -m gpu tests/windows tests/engines/cudf tests/cli/test_doctor.py

lint-docker:
	hadolint docker/Dockerfile.*
	shellcheck docker/*.sh

# Object stores on loopback: MinIO from conda-forge (needs micromamba), Azurite (needs npm), a GCS emulator.
SLOW_SUITES += test-stores
.PHONY: test-stores

.venvs/minio/bin/minio:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venvs/minio --channel conda-forge minio-server=2025.01.20.14.49.07

.venvs/azurite/.ready:
	npm install --silent --no-audit --no-fund --prefix $(@D) azurite@3.37.0
	touch $@

.venvs/stores/.ready: requirements/stores.txt .venvs/stores/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

test-stores: .venv/.test .venvs/minio/bin/minio .venvs/azurite/.ready .venvs/stores/.ready
	$(BIN)/python -m pytest -m slow tests/storage

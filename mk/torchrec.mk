SLOW_SUITES += test-torchrec
.PHONY: test-torchrec

# TorchRec asks for the CUDA build of FBGEMM, so it is installed without its dependencies.
.venvs/torchrec/.ready: requirements/torchrec.txt .venvs/torchrec/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	$(@D)/bin/python $(PIP_INSTALL) --no-deps torchrec==1.8.0
	touch $@

test-torchrec: .venvs/torchrec/.ready
	.venvs/torchrec/bin/python -m pytest -m slow tests/integrations/test_torchrec.py

SLOW_SUITES += test-frameworks
.PHONY: test-frameworks

.venvs/deepspeed/.ready: requirements/frameworks-deepspeed.txt .venvs/deepspeed/pyvenv.cfg
	DS_BUILD_OPS=0 DS_ACCELERATOR=cpu $(@D)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

.venvs/trainer/.ready .venvs/keras/.ready: .venvs/%/.ready: requirements/frameworks-%.txt .venvs/%/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

test-frameworks: .venvs/deepspeed/.ready .venvs/horovod/.ready .venvs/trainer/.ready .venvs/keras/.ready
	$(BIN)/python -m pytest -m slow tests/integrations tests/docs --ignore tests/integrations/test_torchrec.py

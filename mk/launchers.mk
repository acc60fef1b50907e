# Launchers that need an environment of their own. Slurm comes from the system: see docs/contributing.md.
SLOW_SUITES += test-launchers
.PHONY: test-launchers

HOROVOD := horovod==0.28.1
HOROVOD_SOURCE := .venvs/horovod/source

# A venv that sees .venv's packages behind its own, so that torch is installed only once.
.venvs/%/pyvenv.cfg: | .venv/.test
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c "import sysconfig; print(f'import site; site.addsitedir({sysconfig.get_path(\"purelib\")!r})')" \
		> "$$($(@D)/bin/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")/base.pth"

# MPICH and Open MPI both install `mpiexec` and `libmpi`, and mpi4py loads the one in its own venv.
.venvs/mpich/.ready: requirements/launchers-mpich.txt .venvs/mpich/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --ignore-installed --requirement $<
	touch $@

# Horovod's build files ask for C++14, and torch's headers need C++17. Needs cmake and about ten minutes.
.venvs/horovod/.ready: requirements/launchers-horovod.txt .venvs/horovod/pyvenv.cfg
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	rm -rf $(HOROVOD_SOURCE)
	$(@D)/bin/python -m pip download --quiet --no-deps --no-build-isolation --dest $(HOROVOD_SOURCE) $(HOROVOD)
	tar -xzf $(HOROVOD_SOURCE)/*.tar.gz -C $(HOROVOD_SOURCE) --strip-components 1
	sed -i.orig 's/CXX_STANDARD 14/CXX_STANDARD 17/' \
		$(HOROVOD_SOURCE)/CMakeLists.txt $(HOROVOD_SOURCE)/horovod/torch/CMakeLists.txt
	MAKEFLAGS=-j1 HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 \
		HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 \
		$(@D)/bin/python $(PIP_INSTALL) --no-deps --no-build-isolation ./$(HOROVOD_SOURCE)
	rm -rf $(HOROVOD_SOURCE)
	touch $@

test-launchers: .venvs/mpich/.ready .venvs/horovod/.ready .venvs/deepspeed/.ready
	$(BIN)/python -m pytest -m slow tests/world/launchers

"""The versions of the libraries that matter, found without importing them."""

import platform
from importlib.metadata import PackageNotFoundError, version

import torch

from gpu_loader import __version__

_DISTRIBUTIONS = {
    "pyarrow": ("pyarrow",),
    "numpy": ("numpy",),
    "llvmlite": ("llvmlite",),
    "mpi4py": ("mpi4py",),
    "pylibcudf": ("pylibcudf-cu13", "pylibcudf-cu12", "pylibcudf"),
    "CuPy": ("cupy-cuda13x", "cupy-cuda12x", "cupy"),
}


def versions() -> dict[str, str]:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm" if torch.version.hip else "CPU"
    found = {"gpu-loader": __version__, "Python": platform.python_version()}
    found["torch"] = f"{torch.__version__} ({build} build)"
    for library, names in _DISTRIBUTIONS.items():
        installed = [
            number if name == library else f"{number} ({name})"
            for name in names
            if (number := _version(name))
        ]
        found[library] = " and ".join(installed) or "not installed"
    return found


def _version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None

"""The examples of release 0.1 import `gpu_loader.demo.clicks`, so that path stays."""

import sys

from gpu_loader.cli.demo import clicks

sys.modules[f"{__name__}.clicks"] = clicks

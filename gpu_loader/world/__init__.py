"""Where this process stands among the ranks. Importing this starts nothing and does not import torch."""

from gpu_loader.world.detection import World

__all__ = ["World"]

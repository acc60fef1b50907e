"""The engine that decodes on the CPU."""

from gpu_loader.engines.arrow.engine import ArrowEngine, ArrowMemory

__all__ = ["ArrowEngine", "ArrowMemory"]

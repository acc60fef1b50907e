"""The engine that decodes on the CPU."""

from gpu_loader.engines.arrow.engine import ArrowEngine

__all__ = ["ArrowEngine"]

"""The engine that decodes on the CPU."""

from gpu_loader.engines.arrow.filling import ArrowEngine

__all__ = ["ArrowEngine"]

"""Fitting, saving and serving `Features`. Only `Features.table` imports torch."""

from gpu_loader.features.features import Features
from gpu_loader.features.statistics import ColumnStats

__all__ = ["ColumnStats", "Features"]

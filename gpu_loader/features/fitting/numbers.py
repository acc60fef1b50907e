"""Fit one column of numbers: its mean, its scale, or the edges of its bins."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_loader.columns.convert import Lists
from gpu_loader.columns.fitted import Findings, fills_with_mean, number_steps_of
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.columns.numbers import NumberSteps
from gpu_loader.errors import DataError, LoaderWarning
from gpu_loader.features.fitting.moments import Moments
from gpu_loader.features.fitting.reading import Arrays, elements_of
from gpu_loader.features.statistics import ColumnStats, only_nulls


class NumberFit:
    """Nulls are left out while reading, and the fill is counted in at the end, since it may be the mean."""

    def __init__(self, column: BoundColumn) -> None:
        self.column, self._name = column, column.leaf.name
        self.read = elements_of(column, f"numbers {column.unit} {self._name}", dtype="float64", fill=math.nan)
        self._steps = number_steps_of(column.spec)
        self._by_mean = fills_with_mean(column.spec, column.leaf.value_type)
        stored, unfilled = NumberSteps(), replace(self._steps, fill=math.nan, edges=None)
        self._stored, self._clipped, self._scaled = stored, replace(unfilled, log1p=False), unfilled
        stages = [stored, *[self._clipped] * self._by_mean, *[self._scaled] * bool(column.spec.scale)]
        self._moments = dict.fromkeys(stages, Moments())
        self._values = 0

    @property
    def needs_sample(self) -> bool:
        return isinstance(self.column.spec.bins, int)

    def take(self, arrays: Arrays) -> None:
        array = arrays[self.read.name]
        values = array.values if isinstance(array, Lists) else array
        self._values += values.size
        for steps, so_far in self._moments.items():
            reached = values if steps is self._stored else steps.apply(self._name, values, None)
            try:
                self._moments[steps] = so_far + Moments.of(reached)
            except (OverflowError, ValueError):
                raise DataError(
                    f"column {self._name!r} holds numbers too large to square in float64; store them in "
                    "another unit, or leave those rows out with filters="
                ) from None

    def summary(self) -> list[Any]:
        return [self._values, *(moments.as_json() for moments in self._moments.values())]

    def merge(self, summaries: Sequence[list[Any]]) -> None:
        """Every rank's summary, this one's among them."""
        self._values = sum(summary[0] for summary in summaries)
        for at, steps in enumerate(self._moments, 1):
            self._moments[steps] = sum((Moments.from_json(summary[at]) for summary in summaries), Moments())

    def finish(self, sample: NDArray[np.float64] | None) -> tuple[Findings, ColumnStats]:
        stored, spec = self._moments[self._stored], self.column.spec
        if not stored.count and (math.isnan(self._steps.fill) or not self._values):
            raise only_nulls(self._name)
        nulls = self._values - stored.count
        found, stats = Findings(), ColumnStats(stored.count, nulls)
        if stored.count:
            self._scaled.apply(self._name, np.array([stored.least, stored.greatest]), None)  # Or raises.
            stats = replace(stats, min=stored.least, max=stored.greatest)
        if stored.finite:
            stats = replace(stats, mean=stored.mean, std=stored.deviation)
        if self._by_mean:
            found = replace(found, mean=self._moments[self._clipped].mean)
        steps = replace(self._scaled, fill=found.mean if self._by_mean else self._steps.fill)
        if spec.scale:
            fill = float(steps.apply(self._name, np.full(1, math.nan), None)[0])
            found = self._with_scale(found, self._moments[self._scaled] + Moments.repeated(fill, nulls))
        if sample is not None:
            found = replace(found, edges=self._edges(steps.apply(self._name, sample, None)))
        return found, stats

    def _with_scale(self, found: Findings, reached: Moments) -> Findings:
        if self.column.spec.scale == "standard":
            shift, spread = reached.mean, reached.deviation
        else:
            shift, spread = reached.least, reached.greatest - reached.least
        varies = reached.least < reached.greatest and spread > 0
        return replace(found, shift=shift, spread=spread if varies else math.inf)

    def _edges(self, sample: NDArray[np.float64]) -> tuple[float, ...]:
        sample, bins = np.sort(sample[~np.isnan(sample)]), self.column.spec.bins
        if not len(sample):
            warnings.warn(
                f"column {self._name!r} is null in all the rows that quantiles are taken from, so its values "
                "share one bin; give bins= a list of edges",
                LoaderWarning,
                stacklevel=2,
            )
            return ()
        return tuple(
            np.unique(np.quantile(sample, np.arange(1, bins) / bins, method="inverted_cdf")).tolist()
        )

"""What a fit has seen of a column."""

from dataclasses import dataclass

from gpu_loader.errors import DataError


@dataclass(frozen=True)
class ColumnStats:
    """Of a list, the elements are counted. What does not apply to the column is None."""

    count: int
    """The values that are neither null nor NaN."""
    nulls: int
    """The values that are null or NaN."""
    min: float | None = None
    """The least number as it is stored, before `fill`, `clip` and `log1p`."""
    max: float | None = None
    mean: float | None = None
    """Of the finite numbers as they are stored."""
    std: float | None = None
    """Their population's deviation."""
    distinct: int | None = None
    """The distinct values of all the columns that share the vocabulary."""
    values_kept: float | None = None
    """The share of those that have an id of their own."""
    rows_kept: float | None = None
    """The share of their occurrences that have an id of their own."""


def only_nulls(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds only nulls in these rows, so nothing can be fitted; leave it out, or give it "
        "a value with fill="
    )

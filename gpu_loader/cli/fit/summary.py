"""What a fit found in each column, as a table."""

from gpu_loader.cli.terminal import table
from gpu_loader.features import ColumnStats, Features

_HEADING = ("output", "column", "nulls", "min", "max", "mean", "std", "distinct", "table rows", "covered")


def summary(features: Features) -> str:
    sizes = features.embedding_sizes
    rows = [
        (output, name, *_cells(stats, sizes.get(name) if stats.distinct else None))
        for output, name, stats in features.all_stats()
    ]
    return table([_HEADING, *rows], "<<" + ">" * (len(_HEADING) - 2))


def _cells(stats: ColumnStats, table_rows: int | None) -> list[str]:
    numbers = [(number, ".4g") for number in (stats.min, stats.max, stats.mean, stats.std)]
    numbers += [(stats.distinct, ","), (table_rows, ","), (stats.rows_kept, ".1%")]
    return [f"{stats.nulls:,}", *("" if number is None else format(number, form) for number, form in numbers)]

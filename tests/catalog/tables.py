"""Write small data sets, and read them back through the Loader."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Loader


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def write_ids(folder, names, rows=3, **options):
    """Files whose `id` counts up from 0 in the order of `names`."""
    for number, name in enumerate(names):
        write(folder / name, {"id": np.arange(number * rows, (number + 1) * rows)}, **options)
    return folder


def values(files, column="id", ranks=1, **options):
    """One column over all ranks, laid end to end."""
    options = {"batch_size": 1000, "device": "cpu", "threads": 2, "columns": [column], **options}
    loaders = (Loader(files, rank, ranks, **options) for rank in range(ranks))
    return [value for loader in loaders for batch in loader for value in batch[column].tolist()]

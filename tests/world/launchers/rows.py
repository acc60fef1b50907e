"""A small data set whose rows can be counted, for jobs on several ranks."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILE_ROWS = (211, 0, 13, 97, 182)
ROWS = sum(FILE_ROWS)


def write_rows(folder):
    """Uneven files with `id` from 0, a feature `x` and a target `y`."""
    folder.mkdir()
    x = np.random.default_rng(0).normal(size=ROWS).astype(np.float32)
    table = pa.table({"id": np.arange(ROWS), "x": x, "y": np.sin(3 * x)})
    for number, rows in enumerate(FILE_ROWS):
        part = table.slice(sum(FILE_ROWS[:number]), rows)
        pq.write_table(part, folder / f"part-{number}.parquet", row_group_size=40)
    return folder

"""Read a folder with a small buffer. Prints the sum of column `a`, and how far anonymous memory grew."""

import re
import sys
import tempfile
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Loader, LoaderWarning


def anonymous_bytes():
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


warnings.simplefilter("ignore", LoaderWarning)
with tempfile.TemporaryDirectory() as folder:  # Loads the compiled kernels, which take memory once.
    pq.write_table(pa.table({"a": range(20_000)}), f"{folder}/small.parquet")
    list(Loader(folder, shuffle=True))

start = peak = anonymous_bytes()
total = 0
for batch in Loader(sys.argv[1], batch_size=50_000, shuffle=True, shuffle_buffer=500_000, threads=2):
    total += int(batch["a"].sum())
    peak = max(peak, anonymous_bytes())
print(total, peak - start)

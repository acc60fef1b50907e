"""The call to cuDF, and the memory that it works in."""

import io
import threading
from typing import Any

import numpy as np
import pylibcudf as plc
import rmm.mr
from numpy.typing import NDArray

from gpu_loader.engines.protocol import DeviceStream

# What the pool keeps for the next call. Torch cannot use it meanwhile.
_POOLED_BYTES = 2**30
_choosing = threading.Lock()


def free_without_waiting() -> None:
    """Replace RMM's default on the current device, under which every free waits for the model's kernels.

    It has to be the device's resource: `mr=` does not reach cuDF's scratch memory.
    """
    with _choosing:
        if type(rmm.mr.get_current_device_resource()) is rmm.mr.CudaMemoryResource:
            rmm.mr.set_current_device_resource(
                rmm.mr.CudaAsyncMemoryResource(release_threshold=_POOLED_BYTES)
            )


def read_columns(content: NDArray[np.uint8], rows: int, stream: DeviceStream) -> list[plc.Column]:
    """Every column of a file that `footer.write_footer` has described. cuDF is done with it on return."""
    # Not `ChunkedParquetReader`, which frees its memory while it holds the GIL, and whose limit on a pass
    # can hang on zstd. Not a path either: cuDF's own file reader waits on the stream where torch trains.
    table = plc.io.parquet.read_parquet(reader_options(content), stream=stream)
    if (found := table.tbl.num_rows()) != rows:
        raise ValueError(f"cuDF found {found} rows where the footers list {rows}")
    by_name = dict(zip(table.column_names(False), table.columns, strict=True))
    return [by_name[str(number)] for number in range(len(by_name))]


def reader_options(content: NDArray[np.uint8]) -> plc.io.parquet.ParquetReaderOptions:
    source: Any = _InMemory(content)  # The stubs leave out the buffers that `SourceInfo` takes.
    builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([source]))
    return builder.use_pandas_metadata(False).use_arrow_schema(False).build()


class _InMemory(io.BytesIO):
    """cuDF takes only `bytes` and `BytesIO`, and making either would copy the pages out of pinned memory."""

    def __init__(self, content: NDArray[np.uint8]) -> None:
        self._content = content

    def getbuffer(self) -> memoryview:
        return self._content.data

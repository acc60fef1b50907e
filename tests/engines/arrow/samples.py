"""A table of every common type, with nulls and repeats that give pages both kinds of run."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WHOLE, _TEXT = ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"], ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]
ENCODINGS = {
    **dict.fromkeys(
        ["int8", "int32", "uint32", "int64", "uint64", "ints.list.element", "struct.leaf"], _WHOLE
    ),
    **dict.fromkeys(["float32", "float64", "price"], ["BYTE_STREAM_SPLIT"] * 2),
    **dict.fromkeys(["text", "texts.list.element"], _TEXT),
    "bool": ["RLE", "PLAIN"],
}


def sample(rows, seed, null_share, kinds=50):
    random = np.random.default_rng(seed)

    def nulls(count):
        # In stretches too, so that levels come both packed and as runs.
        return (random.random(count) < null_share) | ((np.arange(count) // 90 % 7 == 3) & (null_share > 0))

    def ids(count):
        return np.repeat(random.integers(0, kinds, count), random.choice([1, 1, 1, 12], count))[:count]

    def lists(make):
        missing = nulls(rows)
        offsets = np.cumsum([0, *(random.choice([0, 1, 3, 9, 40], rows) * ~missing)])
        return pa.ListArray.from_arrays(offsets.astype("int32"), make(offsets[-1]), mask=pa.array(missing))

    def numbers(dtype):
        return lambda count: pa.array((ids(count) - 7).astype(dtype), mask=nulls(count))

    def words(count):
        return pa.array(
            ["é" * (i % 41) + str(i) for i in ids(count).tolist()], pa.string(), mask=nulls(count)
        )

    dtypes = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
    columns = {dtype: numbers(dtype)(rows) for dtype in dtypes}
    columns |= {"text": words(rows), "ints": lists(numbers("int32")), "texts": lists(words)}
    columns["bool"] = pc.greater(numbers("int32")(rows), 0)
    columns |= {
        str(kind): numbers("int64")(rows).view(kind) for kind in map(pa.timestamp, ("ms", "us", "ns"))
    }
    columns |= {
        "date": numbers("int32")(rows).view(pa.date32()),
        "price": numbers("int32")(rows).cast(pa.decimal128(14, 2)),
    }
    columns["struct"] = pa.StructArray.from_arrays(
        [numbers("int64")(rows)], ["leaf"], mask=pa.array(nulls(rows))
    )
    columns["fixed"] = pa.FixedSizeListArray.from_arrays(numbers("float32")(3 * rows), 3)
    return pa.table(columns)

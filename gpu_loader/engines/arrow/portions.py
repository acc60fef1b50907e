"""The columns of one task: many, as each task opens its file, but not so many that threads idle."""

from collections.abc import Iterator, Sequence

from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.protocol import PassContext

_LEAST_VALUES, _MOST_VALUES = 2**20, 2**23
_TASKS_PER_THREAD = 4
# A shuffled window asks for its memory a portion at a time, so small portions let it reuse the most.
_MOST_SHUFFLED_VALUES = 2**21
# Each task that streams a huge row group keeps a file open.
_STREAMING_TASKS = 16

Portion = Sequence[BoundColumn]


class Portions:
    """Cuts the features into runs by their weight, which is their count of values in a row."""

    def __init__(self, context: PassContext) -> None:
        self._columns, rows = context.layout.columns, context.catalog.num_rows
        leaves = [column.leaf for column in self._columns]
        self._weights = [1 if leaf.nesting == "scalar" else max(1, leaf.values // rows) for leaf in leaves]
        total = sum(self._weights)
        fair = context.buffer * total // (_TASKS_PER_THREAD * context.threads.size)
        self._values = min(max(fair, _LEAST_VALUES), _MOST_VALUES)
        self.of_slices = list(self._cut(max(_LEAST_VALUES // context.buffer, -(-total // _STREAMING_TASKS))))
        """The same for every slice of a huge row group, since each portion keeps its place in it."""

    def of_pieces(self, rows: int, shuffled: bool) -> list[Portion]:
        values = min(self._values, _MOST_SHUFFLED_VALUES) if shuffled else self._values
        return list(self._cut(values // rows))

    def _cut(self, most: int) -> Iterator[Portion]:
        start = weight = 0
        for at, more in enumerate(self._weights):
            if weight and weight + more > most:
                yield self._columns[start:at]
                start, weight = at, 0
            weight += more
        if weight:
            yield self._columns[start:]

"""Guess from a data set's types how each column should reach the model."""

from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow as pa
import torch

from gpu_loader import Catalog, Column, ColumnError, Stack, Vocab
from gpu_loader.columns.dtypes import is_text

LIST_LENGTH = 8
# A text label has a vocabulary, in which this is the id of its most frequent value.
COMMONEST_ID = 3

_BOUNDS = (-1e30, 1e30)


@dataclass(frozen=True)
class Roles:
    """Column names by their role. An integer may be a count or an id, so it is both dense and sparse."""

    label: str
    label_is_text: bool
    dense: list[str]
    sparse: list[str]
    dense_lists: list[str]
    sparse_lists: list[str]
    unused: list[str]

    def columns(self) -> dict[str, Column | Stack]:
        """What to fit. Every column has a fill, so that one of only nulls does no harm."""
        vocab = Vocab() if self.label_is_text else None
        columns: dict[str, Column | Stack] = {
            "label": Column(self.label, vocab=vocab, dtype=torch.float32, mask=True)
        }
        if self.dense:
            columns["dense"] = Stack(self.dense, fill=0, clip=_BOUNDS, scale="standard")
        # Quantiles serve counts and prices, which span many orders of magnitude, better than scaling does.
        ids = [Column(name, fill=_BOUNDS[0], clip=_BOUNDS, bins=16) for name in self.dense]
        ids += [Column(name, fill="", vocab=_vocab(name)) for name in self.sparse]
        if ids:
            columns["ids"] = Stack(ids, dtype=torch.int64)
        for index, name in enumerate(self.dense_lists):
            columns[f"dense_list{index}"] = Column(
                name, fill=0, clip=_BOUNDS, scale="standard", length=LIST_LENGTH, keep="last"
            )
        for index, name in enumerate(self.sparse_lists):
            columns[f"sparse_list{index}"] = Column(
                name, fill="", vocab=_vocab(name), length=LIST_LENGTH, keep="last"
            )
        return columns


def vocabulary_name(column: str) -> str:
    """The column's own name is that of its bins."""
    return f"values of {column}"


def _vocab(column: str) -> Vocab:
    return Vocab(min_count=5, max_size=2**14, name=vocabulary_name(column))


def choose_roles(catalog: Catalog, label: str) -> Roles:
    """Use every number, string and list beside the label."""
    is_class = label in catalog.leaves and is_text(catalog.leaves[label].value_type)
    roles = Roles(label, is_class, [], [], [], [], [])
    labels = []
    for name, leaf in catalog.leaves.items():
        usable = not (leaf.unsupported or leaf.problem or leaf.missing_in)
        is_number, is_id = usable and _is_number(leaf.value_type), usable and _is_id(leaf.value_type)
        if (is_number or is_id) and leaf.nesting == "scalar":
            labels.append(name)
        if name == label:
            continue
        if name == "__index_level_0__" or not (is_number or is_id):
            roles.unused.append(name)
        elif leaf.nesting != "scalar":
            (roles.sparse_lists if is_id else roles.dense_lists).append(name)
        else:
            roles.dense.extend([name] * is_number)
            roles.sparse.extend([name] * is_id)
    if label not in labels:
        choices = ", ".join(get_close_matches(label, labels, n=8, cutoff=0)) or "there is none"
        raise ColumnError(
            f"there is no column {label!r} of numbers or text to predict; name one with --label: {choices}"
        )
    if len(roles.unused) + 1 == len(catalog.leaves):
        raise ColumnError(f"there is no number, string or list beside {label!r} to learn from")
    return roles


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return any(
        test(kind) for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    )


def _is_id(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or is_text(kind)

"""Guess from a data set's types how each column should reach the model."""

from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow as pa
import torch

from gpu_loader import Catalog, Column, ColumnError, Stack

BUCKETS = 2048
LIST_LENGTH = 8


@dataclass(frozen=True)
class Roles:
    """Column names by their role. An integer may be a count or an id, so it is both dense and sparse."""

    label: str
    dense: list[str]
    sparse: list[str]
    dense_lists: list[str]
    sparse_lists: list[str]
    unused: list[str]

    def columns(self) -> dict[str, Column | Stack]:
        """The loader's `columns=`. Id 0 stands for a null, and pads the lists."""
        columns: dict[str, Column | Stack] = {"label": Column(self.label, dtype=torch.float32, mask=True)}
        if self.dense:
            columns["dense"] = Stack(self.dense, dtype=torch.float32, fill=0)
        if self.sparse:
            ids = [Column(name, buckets=BUCKETS, reserve=1, fill=0) for name in self.sparse]
            columns["sparse"] = Stack(ids, dtype=torch.int64)
        for index, name in enumerate(self.dense_lists):
            columns[f"dense_list{index}"] = Column(
                name, dtype=torch.float32, fill=0, length=LIST_LENGTH, keep="last"
            )
        for index, name in enumerate(self.sparse_lists):
            columns[f"sparse_list{index}"] = Column(
                name, buckets=BUCKETS, reserve=1, fill=0, length=LIST_LENGTH, keep="last"
            )
        return columns


def choose_roles(catalog: Catalog, label: str) -> Roles:
    """Use every number, string and list beside the label."""
    roles = Roles(label, [], [], [], [], [])
    labels = []
    for name, leaf in catalog.leaves.items():
        usable = not (leaf.unsupported or leaf.problem or leaf.missing_in)
        is_number, is_id = usable and _is_number(leaf.value_type), usable and _is_id(leaf.value_type)
        if is_number and leaf.nesting == "scalar":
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
            f"there is no numeric column {label!r} to predict; name one with --label: {choices}"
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
    return pa.types.is_integer(kind) or "string" in str(kind) or "binary" in str(kind)

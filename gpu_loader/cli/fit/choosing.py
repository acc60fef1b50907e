"""The specs that the flags of `gpu-loader fit` stand for."""

import argparse
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from gpu_loader.catalog import Catalog, Leaf, find_leaf
from gpu_loader.columns import Column, Keyed, Stack, Vocab
from gpu_loader.columns.dtypes import is_text
from gpu_loader.columns.resolve import is_pandas_index
from gpu_loader.errors import ColumnError

Specs = dict[str, Column | Stack | Keyed]


def choose_columns(catalog: Catalog, args: argparse.Namespace) -> tuple[Specs, list[str]]:
    """Also gives the columns that are left out."""
    with catalog.explaining():
        label = None if args.label is None else find_leaf(args.label, catalog.leaves)
        dense, sparse = (_matching(catalog, names or (), label) for names in (args.dense, args.sparse))
    if not args.dense and not args.sparse:
        usable = [leaf for leaf in catalog.leaves.values() if leaf is not label and _is_usable(leaf)]
        sparse = [leaf for leaf in usable if is_text(leaf.value_type) or pa.types.is_integer(leaf.value_type)]
        dense = [leaf for leaf in usable if leaf not in sparse]
    if not dense and not sparse:
        raise ColumnError("there is no column to fit; name some with --dense or --sparse")
    numbers = {"fill": "mean" if args.fill is None else args.fill, "scale": args.scale}
    numbers |= {"clip": (0, None), "log1p": True} if args.log1p else {}
    ids: dict[str, Any] = {"vocab": Vocab(min_count=args.min_count, max_size=args.max_size)}
    outputs = _outputs("dense", dense, numbers)
    if args.keyed and sparse:
        outputs.append(("sparse", Keyed([leaf.name for leaf in sparse], **ids)))
    else:
        outputs += _outputs("sparse", sparse, ids)
    if label:
        outputs.append((label.name, Column(label.name, classes=is_text(label.value_type) or None)))
    names = [name for name, _ in outputs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ColumnError(
            f"two outputs would be named {repeated[0]!r}; name them yourself, with Features.fit"
        )
    used = {leaf.name for leaf in (*dense, *sparse, label) if leaf}
    return dict(outputs), [name for name in catalog.leaves if name not in used]


def _matching(catalog: Catalog, patterns: Sequence[str], label: Leaf | None) -> list[Leaf]:
    found: dict[str, Leaf] = {}
    for pattern in patterns:
        others = [name for name, leaf in catalog.leaves.items() if leaf is not label]
        names = [] if pattern in catalog.leaves else [name for name in others if fnmatchcase(name, pattern)]
        found |= {name: find_leaf(name, catalog.leaves) for name in names or [pattern]}
    return list(found.values())


def _is_usable(leaf: Leaf) -> bool:
    return not (leaf.unsupported or is_pandas_index(leaf.name) or pa.types.is_null(leaf.value_type))


def _outputs(name: str, leaves: Sequence[Leaf], options: dict[str, Any]) -> list[tuple[str, Any]]:
    """The scalars as one stack, and each list by itself."""
    scalars = [leaf.name for leaf in leaves if leaf.nesting == "scalar"]
    lists = [(leaf.name, Column(leaf.name, **options)) for leaf in leaves if leaf.nesting != "scalar"]
    return [(name, Stack(scalars, **options)), *lists] if scalars else list(lists)

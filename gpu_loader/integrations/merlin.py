"""Read the `schema.json` that NVTabular and Merlin keep beside their data. Merlin itself is not needed."""

import json
import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpu_loader.columns import Column
from gpu_loader.errors import ArgumentError, ColumnError, FileError
from gpu_loader.storage.options import StoreOptions
from gpu_loader.storage.resolve import resolve
from gpu_loader.storage.store import PathInfo, Store

__all__ = ["EmbeddingSize", "MerlinColumn", "MerlinSchema", "read_schema"]

_PLACES = (".merlin/schema.json", "schema.json")


class EmbeddingSize(NamedTuple):
    """The first two arguments of `torch.nn.Embedding`."""

    cardinality: int
    dimension: int


@dataclass(frozen=True)
class MerlinColumn:
    """What the schema says of one column."""

    name: str
    tags: frozenset[str]
    is_list: bool
    length: int | None
    """Of a list that has the same length in every row."""
    embedding_size: EmbeddingSize | None


@dataclass(frozen=True)
class MerlinSchema:
    """Use it as `Loader(files, columns=schema.columns, label=schema.label)`."""

    entries: tuple[MerlinColumn, ...]

    @property
    def columns(self) -> dict[str, Column]:
        """The schema's columns. A list of one fixed length comes out as `[B, length]`, as in Merlin."""
        return {entry.name: Column(entry.name, length=entry.length) for entry in self.entries}

    @property
    def label(self) -> str | list[str] | None:
        """The outputs tagged `target`: one name, a list of several, or None."""
        names = [
            entry.name + suffix
            for entry in self.entries
            if "target" in entry.tags
            for suffix in (("__values", "__offsets") if entry.is_list and not entry.length else ("",))
        ]
        return names[0] if len(names) == 1 else names or None

    @property
    def categorical(self) -> list[str]:
        return self._features("categorical")

    @property
    def continuous(self) -> list[str]:
        return self._features("continuous")

    @property
    def embedding_sizes(self) -> dict[str, EmbeddingSize]:
        """For each categorical column that is not a target."""
        sizes = {entry.name: entry.embedding_size for entry in self.entries}
        if unknown := [name for name in self.categorical if sizes[name] is None]:
            raise ColumnError(
                f"the schema gives no cardinality for {unknown}; bound them with Column(..., buckets=), and "
                "ask schema.without(...) for the sizes of the others"
            )
        return {name: size for name in self.categorical if (size := sizes[name])}

    def tagged(self, tag: str) -> list[str]:
        """The columns with this tag, such as `item_id`."""
        return [entry.name for entry in self.entries if _plain_tag(tag) in entry.tags]

    def without(self, *names: str) -> "MerlinSchema":
        """The same schema, less these columns."""
        known = [entry.name for entry in self.entries]
        if unknown := [name for name in names if name not in known]:
            raise ColumnError(f"the schema has no column {unknown[0]!r}, only {known}")
        return MerlinSchema(tuple(entry for entry in self.entries if entry.name not in names))

    def _features(self, tag: str) -> list[str]:
        targets = self.tagged("target")
        return [name for name in self.tagged(tag) if name not in targets]


def read_schema(path: str | os.PathLike[str], *, filesystem: Any = None) -> MerlinSchema:
    """Read a schema, given its own file, or the data's directory or one of its files. URIs work too."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"read_schema takes one path or URI, not {path!r}")
    store, (inner,) = resolve([os.fspath(path)], filesystem, StoreOptions())
    found = _find(store, inner)
    try:
        features = json.loads(store.read(found.path, 0, found.size))["feature"]
        entries = tuple(map(_column, features))
        if not entries:
            raise ValueError("it lists no feature")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(
            f"{store.show(found.path)} is not a Merlin schema ({type(error).__name__}: {error}); pass the "
            "schema.json that NVTabular wrote"
        ) from None
    return MerlinSchema(entries)


def _find(store: Store, path: str) -> PathInfo:
    given = store.stat(path)
    if given is None:
        raise FileError(f"{store.show(path)} does not exist; pass the data's directory, or its schema.json")
    if not given.is_dir and path.endswith(".json"):
        return given
    folder = path if given.is_dir else posixpath.dirname(path)
    # Merlin also looks one level up, which serves a single Hive partition.
    places = [posixpath.join(folder, place) for place in _PLACES]
    for place in (*places, posixpath.join(posixpath.dirname(folder), _PLACES[0])):
        if (found := store.stat(place)) and not found.is_dir:
            return found
    fix = "pass the schema's own path, or name columns= and label= by hand"
    if store.stat(posixpath.join(folder, "schema.pbtxt")):
        fix = (
            "its schema.pbtxt is the older format, which Merlin converts with "
            "TensorflowMetadata.from_proto_text_file(folder).to_json()"
        )
    raise FileError(f"{store.show(folder)} has neither {' nor '.join(_PLACES)}; {fix}")


def _column(feature: Mapping[str, Any]) -> MerlinColumn:
    annotation, domain = feature.get("annotation", {}), feature.get("intDomain", {})
    properties = (annotation.get("extraMetadata") or [{}])[0]
    tags = set(map(_plain_tag, annotation.get("tag", [])))
    if domain.get("isCategorical"):
        tags.add("categorical")
    # Integers are JSON strings, and a zero is left out.
    least, most = (int(feature.get("valueCount", {}).get(end, 0)) for end in ("min", "max"))
    dims = properties.get("_dims") or []
    if len(dims) > 1:
        least, most = (int(end or 0) for end in (dims[1] if isinstance(dims[1], list) else dims[1:2] * 2))
    is_list = bool(len(dims) > 1 or most or properties.get("is_list") or "list" in tags)
    length = most if least == most > 0 else None
    size = _embedding_size(domain, properties.get("embedding_sizes") or {})
    return MerlinColumn(Column(feature["name"]).name, frozenset(tags), is_list, length, size)


def _embedding_size(domain: Mapping[str, Any], stored: Mapping[str, Any]) -> EmbeddingSize | None:
    cardinality = max(int(domain.get("max", -1)) + 1, int(stored.get("cardinality", 0)))
    if cardinality < 1:
        return None
    # NVTabular's rule of thumb, where it has not stored the result.
    dimension = stored.get("dimension") or min(max(16, round(1.6 * cardinality**0.56)), 512)
    return EmbeddingSize(cardinality, int(dimension))


def _plain_tag(tag: str) -> str:
    return tag.lower().removeprefix("tags.")

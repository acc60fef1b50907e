"""Text files to Parquet, with types that suit all the rows of all of them.

A file is surveyed and written in one reading, with the types of its first rows. Only a file whose types turn
out otherwise is read a second time.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache as once
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpu_loader.errors import ColumnError, FileError, LoaderWarning
from gpu_loader.sources.converting.cache import Cache, Make, entry_name
from gpu_loader.sources.converting.options import Reading
from gpu_loader.sources.converting.source_file import SourceFile
from gpu_loader.sources.converting.text.fields import (
    Fields,
    delimited_fields,
    joined,
    json_fields,
    json_structure,
)
from gpu_loader.sources.converting.text.forms import (
    Forms,
    doubt,
    merged,
    rounded_integer,
    stray_words,
    type_for,
)
from gpu_loader.sources.converting.text.stream import connect, duckdb_version
from gpu_loader.sources.converting.text.typist import Typist
from gpu_loader.sources.converting.writing import write_parquet

_RULES = 2  # Raise it when a change to the rules makes cached files wrong.
_DOUBTS_SHOWN = 5

Survey = dict[str, Any]


class _Retyped(Exception):
    """A later row does not suit the types of the first."""


def text_entries(sources: Sequence[SourceFile], reading: Reading, cache: Cache) -> list[tuple[str, Make]]:
    """Survey the files, and return the cache's entry for each one's Parquet."""
    conversion = _Conversion(sources, reading, cache)
    surveys = conversion.surveys_of_the_fit(sources) or conversion.surveys(sources)
    for source, survey in zip(sources, surveys, strict=True):
        _refuse_other_header(source, survey, sources[0], surveys[0])
    types = _settle_types(sources, surveys, reading)
    return [
        (conversion.name(".parquet", each, types), partial(conversion.write, each, types)) for each in sources
    ]


class _Conversion:
    def __init__(self, sources: Sequence[SourceFile], reading: Reading, cache: Cache) -> None:
        self._reading, self._cache = reading, cache
        self._database = once(connect)  # Starting it takes longer than a small file does.
        # Each entry's name adds the types that it depends on.
        untyped = replace(reading, types={}, types_are_defaults=False)
        self._setting = entry_name("", _RULES, duckdb_version(), pa.__version__, untyped.as_json())
        entries = [
            (self.name(".json", each, "structure"), partial(self._find_structure, each))
            for each in sources
            if each.format == "jsonl"
        ]
        self._structure: dict[str, Any] = reduce(
            joined, (json.loads(path.read_bytes()) for path in cache.get_all(entries)), {}
        )
        self._setting = entry_name("", self._setting, json.dumps(self._structure))

    def name(self, suffix: str, source: SourceFile, more: Any = None) -> str:
        return entry_name(suffix, self._setting, source.version, more)

    def surveys(self, sources: Sequence[SourceFile]) -> list[Survey]:
        given = [self._reading.types, self._reading.types_are_defaults] if self._reading.types else None
        entries = [(self.name(".json", each, given), partial(self._survey, each)) for each in sources]
        return [json.loads(path.read_bytes()) for path in self._cache.get_all(entries)]

    def surveys_of_the_fit(self, sources: Sequence[SourceFile]) -> list[Survey] | None:
        """Earlier surveys that found the fitted types by themselves, so a fit's files are converted once."""
        if not self._reading.types_are_defaults:
            return None
        paths = self._cache.find_all([self.name(".json", each) for each in sources]) or []
        surveys: list[Survey] = [json.loads(path.read_bytes()) for path in paths]
        for name, spelling in self._reading.types.items():
            forms = merged([survey["forms"].get(name, {}) for survey in surveys])
            if str(type_for(forms)) != spelling or rounded_integer(forms):
                return None
        return surveys

    def _find_structure(self, source: SourceFile, draft: Path) -> None:
        draft.write_text(json.dumps(json_structure(self._database(), source, self._reading)))
        source.confirm()

    def _fields(self, source: SourceFile) -> Fields:
        if source.format == "jsonl":
            return json_fields(self._database(), source, self._reading, self._structure)
        return delimited_fields(self._database(), source, self._reading)

    def _survey(self, source: SourceFile, draft: Path) -> None:
        fields, reading = self._fields(source), self._reading
        typist = Typist(fields, reading, reading.types, source.shown)
        with closing(fields.batches):
            empty, batches = typist.typed(_no_rows(fields)), map(typist.typed, fields.batches)
            _refuse_unknown_names(source, reading, fields, list(typist.types))
            first = next(batches, empty)
            guessed = dict(typist.types)

            def as_guessed() -> Iterator[pa.RecordBatch]:
                for batch in chain([first], batches):
                    if typist.types != guessed:
                        raise _Retyped
                    yield batch
                source.confirm()

            with suppress(_Retyped):
                self._cache.get(
                    self.name(".parquet", source, guessed),
                    lambda draft: write_parquet(draft, first.schema, as_guessed(), source.shown),
                )
            for _ in batches:
                pass
        source.confirm()
        facts = {"names": fields.schema.names, "line": fields.header_line, "forms": typist.forms}
        draft.write_text(json.dumps(facts | {"leaves": list(typist.types)}))

    def write(self, source: SourceFile, types: dict[str, str], draft: Path) -> None:
        fields = self._fields(source)
        typist = Typist(fields, self._reading, types, source.shown)
        with closing(fields.batches):
            schema = typist.typed(_no_rows(fields)).schema
            write_parquet(draft, schema, map(typist.typed, fields.batches), source.shown)
        source.confirm()


def _no_rows(fields: Fields) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], fields.schema)


def _refuse_unknown_names(source: SourceFile, reading: Reading, fields: Fields, leaves: list[str]) -> None:
    types = () if reading.types_are_defaults else reading.types
    unknown = [name for name in types if name not in leaves]
    if unknown := unknown + [name for name in reading.lists if name not in fields.schema.names]:
        raise ColumnError(f"csv= names the column {unknown[0]!r}, but {source.shown} has {_some(leaves)}")


def _refuse_other_header(source: SourceFile, survey: Survey, first: SourceFile, expected: Survey) -> None:
    own, others = survey["names"], expected["names"]
    if set(own) != set(others):
        more, fewer = (
            [name for name in own if name not in others],
            [name for name in others if name not in own],
        )
        differences = [f"{verb} {_some(names)}" for verb, names in (("has", more), ("lacks", fewer)) if names]
        raise FileError(
            f"{source.shown}, line {survey['line']}, has another header than {first.shown}: it "
            f"{' and '.join(differences)}; leave the file out, or pass csv={{'names': [...]}} (--names)"
        )


def _settle_types(sources: Sequence[SourceFile], surveys: list[Survey], reading: Reading) -> dict[str, str]:
    types, doubts = {}, []
    for name in dict.fromkeys(leaf for survey in surveys for leaf in survey["leaves"]):
        if name in reading.types:
            types[name] = reading.types[name]
            continue
        by_file = [survey["forms"].get(name, {}) for survey in surveys]
        forms = merged(by_file)
        types[name] = str(type_for(forms))
        if found := doubt(forms):
            shown = _holder(sources, by_file, "marked number", "local date")
            choices = " or ".join(map(repr, [*found[1], "string"]))
            doubts.append(f"column {name!r} of {shown} holds {found[0]}; give it the type {choices}")
            example = {name: [*found[1], "string"][0]}
        elif words := stray_words(forms):
            _object_to_words(name, words, _holder(sources, by_file, "word", "not finite"))
        elif number := rounded_integer(forms):
            warnings.warn(
                f"column {name!r} of {_holder(sources, by_file, 'long', 'unsigned', 'huge')} is read as "
                f"float64, which rounds whole numbers as large as its {number}; if they are ids, pass "
                f"csv={{'types': {{{name!r}: 'string'}}}} or 'uint64' (--type) to Catalog.scan",
                LoaderWarning,
                stacklevel=2,
            )
    if doubts:
        rest = f"\n{len(doubts) - _DOUBTS_SHOWN} more columns are like these" * (len(doubts) > _DOUBTS_SHOWN)
        raise ColumnError(
            "\n".join(doubts[:_DOUBTS_SHOWN]) + f"{rest}\nA type is given as in "
            f"Catalog.scan(..., csv={{'types': {example}}}), or with --type NAME=TYPE"
        )
    return types


def _object_to_words(name: str, words: list[str], shown: str) -> None:
    if any(word.lstrip("\ufeff") == name for word in words):
        raise FileError(f"{shown} repeats its header among its rows, as files do that were joined; remove it")
    warnings.warn(
        f"column {name!r} is read as text, because {shown} has {_some(words)} among its numbers or dates; "
        f"if that means null, pass csv={{'nulls': {words}}} (--null), and if not, "
        f"csv={{'types': {{{name!r}: 'string'}}}}, to Catalog.scan",
        LoaderWarning,
        stacklevel=2,
    )


def _holder(sources: Sequence[SourceFile], by_file: list[Forms], *forms: str) -> str:
    pairs = zip(sources, by_file, strict=True)
    return next((source for source, own in pairs if own.keys() & set(forms)), sources[0]).shown


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20])) + f" and {len(names) - 20} more" * (len(names) > 20)

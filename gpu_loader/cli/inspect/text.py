"""A report as text for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from gpu_loader.cli.inspect.report import Report
from gpu_loader.cli.terminal import printable, table

_FILES_SHOWN = 8
_WIDTH = 110
_TYPE_WIDTH = 40


def as_text(report: Report) -> str:
    notes = [column["note"] for column in report["columns"] if column["note"]]
    advice = [each["text"] for each in report["advice"]]
    sections = [
        _overview(report),
        table([("column", "type", "nulls", "output"), *map(_column, report["columns"])], "<<><"),
        table([("rank", "rows", f"steps of {report['batch_size']:,}"), *_ranks(report)], "<>>"),
        _memory(report["memory"]),
        _bullets("notes", notes),
        _bullets("advice", advice),
    ]
    return "\n\n".join(filter(None, sections))


def _overview(report: Report) -> str:
    files, groups = report["files"], report["row_groups"]
    rows = [(each["name"], f"{each['rows']:,}", f"{each['row_groups']:,}") for each in files[:_FILES_SHOWN]]
    if len(files) > _FILES_SHOWN:
        rows.append((f"and {len(files) - _FILES_SHOWN:,} more", "", ""))
    return (
        f"{report['rows']:,} rows in {len(files):,} file(s) and {groups['count']:,} row group(s) of "
        f"{groups['least_rows']:,} to {groups['most_rows']:,} rows, median {groups['median_rows']:,}\n\n"
        + table([("file", "rows", "row groups"), *rows], "<>>")
    )


def _column(column: Report) -> tuple[str, ...]:
    outputs = []
    for output in column["outputs"]:
        suffix = output["name"].removeprefix(column["name"])
        first = {"__values": "n", "__offsets": "B+1"}.get(suffix, "B")
        shape = ", ".join([first, *map(str, output["shape"][1:])])
        outputs.append(f"{suffix} {output['dtype']} [{shape}]".lstrip())
    kind = column["type"] + " (Hive key)" * column["partition_key"]
    kind = kind if len(kind) <= _TYPE_WIDTH else f"{kind[: _TYPE_WIDTH - 3]}..."
    nulls = "?" if column["nulls"] is None else f"{column['nulls']:,}"
    return column["name"], kind, nulls, ", ".join(outputs) + " (see notes)" * bool(column["note"])


def _ranks(report: Report) -> Iterator[tuple[str, ...]]:
    first = 0
    for share, alike in groupby(report["ranks"]):
        last = first + len(list(alike)) - 1
        yield f"{first}-{last}" if last > first else str(first), f"{share['rows']:,}", f"{share['steps']:,}"
        first = last + 1


def _memory(memory: Report) -> str:
    size = memory["bytes_per_rank"]
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"
    return (
        f"memory  about {amount} per rank with every column, to shuffle {memory['window_rows']:,} rows of "
        f"{memory['row_bytes']:,} bytes at a time"
    )


def _bullets(title: str, texts: Sequence[str]) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join([title, *(wrapper.fill(printable(text)) for text in texts)]) if texts else ""

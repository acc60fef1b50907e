"""Each loader as its own manual would have it used. peers.py runs this file in that loader's environment."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Batches = Iterator[dict[str, Any]]


class Job(NamedTuple):
    """One rank's shuffled epoch."""

    files: list[str]
    batch_size: int
    rank: int = 0
    size: int = 1


def gpu_loader(job: Job) -> Batches:
    from gpu_loader import Loader

    options = {"batch_size": job.batch_size, "shuffle": True, "shuffle_buffer": 1_000_000, "device": "cpu"}
    yield from Loader(job.files, job.rank, job.size, **options)


def hand_loop(job: Job) -> Batches:
    from gpu_loader.cli.bench.workload import Workload

    yield from Workload(job.files[job.rank :: job.size], job.batch_size, 1_000_000, "cpu").hand_loop()


def merlin(job: Job, part_size: str, parts_per_chunk: int) -> Batches:
    from merlin.dataloader.torch import Loader
    from merlin.io import Dataset

    dataset = Dataset(job.files, engine="parquet", cpu=True, part_size=part_size)
    place = {"global_rank": job.rank, "global_size": job.size, "seed_fn": lambda: 0}
    with Loader(dataset, job.batch_size, shuffle=True, parts_per_chunk=parts_per_chunk, **place) as loader:
        for features, _ in loader:
            yield features


def petastorm(job: Job, workers: int, queue: int) -> Batches:
    from petastorm import make_batch_reader
    from petastorm.pytorch import BatchedDataLoader

    place = {"cur_shard": job.rank, "shard_count": job.size} if job.size > 1 else {}
    urls = [f"file://{path}" for path in job.files]
    options = {"workers_count": workers, "results_queue_size": 4, "shuffle_rows": not queue, "seed": 0}
    with make_batch_reader(urls, **options, **place) as reader:
        yield from BatchedDataLoader(reader, job.batch_size, shuffling_queue_capacity=queue)


def hugging_face(job: Job, buffer: int, through: str) -> Batches:
    import torch
    from datasets import load_dataset
    from datasets.distributed import split_dataset_by_node

    rows = load_dataset("parquet", data_files=job.files, split="train", streaming=True)
    rows = split_dataset_by_node(
        rows.with_format(through).shuffle(seed=0, buffer_size=buffer), job.rank, job.size
    )
    for batch in rows.iter(job.batch_size):
        if through == "arrow":
            batch = {name: torch.from_numpy(batch[name].to_numpy()) for name in batch.column_names}
        yield batch


class Peer(NamedTuple):
    batches: Callable[..., Batches]
    environment: str
    settings: list[dict[str, Any]]
    """The fastest is reported, even where it shuffles over fewer rows than a million."""


PEERS = {
    "gpu_loader": Peer(gpu_loader, ".venv", [{}]),
    "hand loop": Peer(hand_loop, ".venv", [{}]),
    "Merlin": Peer(
        merlin,
        ".venvs/peers-legacy",
        [
            {"part_size": size, "parts_per_chunk": parts}
            for size, parts in (("50MB", 1), ("50MB", 4), ("200MB", 1))
        ],
    ),
    "Petastorm": Peer(
        petastorm,
        ".venvs/peers-legacy",
        [{"workers": 2, "queue": 1_000_000}, {"workers": 2, "queue": 0}, {"workers": 10, "queue": 0}],
    ),
    "Hugging Face datasets": Peer(
        hugging_face,
        ".venvs/peers",
        [
            {"buffer": buffer, "through": through}
            for buffer, through in ((100_000, "torch"), (100_000, "arrow"), (10_000, "arrow"))
        ],
    ),
}


def timed(batches: Batches, most_seconds: float) -> dict[str, float]:
    began, first, seconds, rows = time.perf_counter(), 0.0, most_seconds, 0
    for batch in batches:
        seconds = time.perf_counter() - began
        first, rows = first or seconds, rows + len(batch["row_id"])
        if seconds > most_seconds:
            break
    return {"rows_per_second": rows / seconds, "first_batch_seconds": first}


def serve(name: str, setting: dict[str, Any]) -> None:
    """Answer each line of JSON with another: the speed if it gives a time limit, else the batches' ids."""
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr  # Petastorm prints.
    for line in sys.stdin:
        job, most_seconds = json.loads(line)
        batches = PEERS[name].batches(Job(*job), **setting)
        answer = timed(batches, most_seconds) if most_seconds else [b["row_id"].tolist() for b in batches]
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))

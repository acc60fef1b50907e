"""Each library as its own manual would have it used. A function sets a loader up, and gives an `Epoch`."""

import multiprocessing
import os
import shutil
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.peers.job import WINDOW_ROWS, arrays_of, finished, from_offsets, tensor


def gpu_loader(job):
    from gpu_loader import Loader
    from gpu_loader.cli.bench.shapes import SHAPES

    options = {"batch_size": job.batch_size, "columns": SHAPES[job.shape].columns, "device": "cpu"}
    loader = Loader(job.files, job.rank, job.size, shuffle=True, shuffle_buffer=WINDOW_ROWS, **options)
    return lambda number: loader


def merlin(job, part_size, parts_per_chunk):
    from merlin.dataloader.torch import Loader
    from merlin.io import Dataset

    dataset = Dataset(job.files, engine="parquet", cpu=True, part_size=part_size)
    if job.shape == "trips":  # Its loader takes no times or booleans.
        frame = dataset.to_ddf()
        times = {name: frame[name].astype("int64") // 1000 for name in frame.select_dtypes("datetime")}
        flags = {name: frame[name].astype("uint8") for name in frame.select_dtypes("bool")}
        dataset = Dataset(frame.assign(**times, **flags), cpu=True)
    place = {"global_rank": job.rank, "global_size": job.size, "seed_fn": lambda: 0}
    loader = Loader(dataset, job.batch_size, shuffle=True, parts_per_chunk=parts_per_chunk, **place)

    def epoch(number):
        with loader:
            for batch, _ in loader:
                for name in [key.removesuffix("__values") for key in batch if key.endswith("__values")]:
                    parts = batch.pop(f"{name}__values").numpy(), batch.pop(f"{name}__offsets").numpy()
                    batch[name] = from_offsets(*parts, job.length)
                yield finished(batch, job)

    return epoch


def petastorm(job, workers):
    from petastorm import TransformSpec, make_batch_reader
    from petastorm.pytorch import BatchedDataLoader

    def pad(column):
        offsets = np.cumsum([0, *map(len, column)])
        return list(tensor(from_offsets(np.concatenate(column.values), offsets, job.length)).numpy())

    options = {"cur_shard": job.rank, "shard_count": job.size} if job.size > 1 else {}
    if job.shape == "sequences":  # It refuses lists of unequal lengths.
        options["transform_spec"] = TransformSpec(
            lambda frame: frame.assign(**{n: pad(frame[n]) for n in frame})
        )
    urls = [f"file://{path}" for path in job.files]
    options |= {"workers_count": workers, "results_queue_size": 4, "shuffle_rows": True}

    def epoch(number):
        # With a seed of 0 or none, it spins while it waits for its workers.
        with make_batch_reader(urls, seed=1 + number, **options) as reader:
            time.sleep(0.01)  # Asked before its workers have their tasks, it may end with no rows.
            for batch in BatchedDataLoader(reader, job.batch_size, transform_fn=tensor):
                yield finished(batch, job)

    return epoch


def hugging_face(job, buffer, shards):
    from datasets import config, load_dataset
    from datasets.distributed import split_dataset_by_node

    config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # It would sleep for 5 s after each epoch.
    rows = load_dataset("parquet", data_files=job.files, split="train", streaming=True)
    rows = rows.with_format("arrow").shuffle(seed=0, buffer_size=buffer, max_buffer_input_shards=shards)
    rows = split_dataset_by_node(rows, job.rank, job.size)

    def epoch(number):
        rows.set_epoch(number)
        return (finished(arrays_of(table, job), job) for table in rows.iter(job.batch_size))

    return epoch


def litdata(job, workers, low_memory):
    from litdata import StreamingDataLoader, StreamingDataset, index_parquet_dataset
    from litdata.streaming.item_loader import ParquetLoader

    folder = f"{os.path.dirname(job.files[0])}-litdata"  # It writes an index beside the files.
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(os.path.dirname(job.files[0]), folder, copy_function=os.link)
    os.environ.update(WORLD_SIZE=str(job.size), GLOBAL_RANK="0", NNODES="1")
    index_parquet_dataset(folder)
    os.environ["GLOBAL_RANK"] = str(job.rank)
    rows = StreamingDataset(folder, item_loader=ParquetLoader(low_memory=low_memory), shuffle=True)
    multiprocessing.set_forkserver_preload(["litdata", "polars", __name__])  # Imports are not timed.
    spawned = {"multiprocessing_context": "forkserver", "persistent_workers": True}
    options = {"batch_size": job.batch_size, "num_workers": workers, "collate_fn": partial(_collate, job)}
    loader = StreamingDataLoader(rows, **options, **spawned)
    return lambda number: loader


def _collate(job, rows):
    """Faster than torch's own, which also takes no nulls, times or unequal lists."""
    import pyarrow as pa

    return finished(arrays_of(pa.Table.from_pylist(rows), job), job)


def ray_data(job, shuffle, blocks):
    rows = (
        _ray_shares(tuple(job.files), job.size)[job.rank]
        if job.size > 1
        else _ray().read_parquet(job.files, shuffle="files", override_num_blocks=blocks)
    )
    options = {"local_shuffle_buffer_size": 100_000} if shuffle == "buffer" else {}
    if shuffle == "blocks":
        rows = rows.map_batches(_shuffled_block, batch_size=None, batch_format="pyarrow")

    def epoch(number):
        for table in rows.iter_batches(batch_size=job.batch_size, batch_format="pyarrow", **options):
            yield finished(arrays_of(table, job), job)

    return epoch


def _shuffled_block(table):
    return table.take(np.random.default_rng().permutation(len(table)))


@cache
def _ray_shares(files, size):
    return _ray().read_parquet(list(files)).split(size, equal=True)


@cache
def _ray():
    """A Ray of our own, which talks to nothing but itself."""
    # Without this file Ray asks the clouds' metadata servers where it runs, even with usage statistics off.
    os.environ["HOME"] = tempfile.mkdtemp()
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # Despite its name, the second keeps Ray on the loopback address on any system.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Its workers would give way to any other process.)
    import ray

    ray.init("local", include_dashboard=False, num_gpus=0, resources={"TPU": 0}, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    return ray.data

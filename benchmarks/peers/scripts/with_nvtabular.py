"""Fit an NVTabular workflow on Dask workers, write the encoded rows, and read them with Merlin's loader."""

import nvtabular as nvt
import torch
from distributed import Client, LocalCluster
from merlin.dataloader.torch import Loader
from nvtabular import ops

INTS, CATS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def first_epoch(log, workers):
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster, Client(cluster):
        types = {"label": "int32"} | dict.fromkeys(INTS, "float32") | dict.fromkeys(CATS, "object")
        text = nvt.Dataset(
            log, engine="csv", cpu=True, part_size="64MB", sep="\t", names=list(types), dtype=types
        )
        dense = (
            INTS
            >> ops.FillMissing()
            >> ops.Clip(min_value=0)
            >> ops.LogOp()
            >> ops.Normalize(out_dtype="float32")
        )
        sparse = CATS >> ops.Categorify(freq_threshold=3, dtype="int32")
        nvt.Workflow(dense + sparse + ["label"]).fit_transform(text).to_parquet("encoded")
    encoded = nvt.Dataset("encoded", engine="parquet", cpu=True, part_size="50MB")
    for batch, _ in Loader(encoded, 8192, shuffle=True):
        dense, sparse = (torch.stack([batch[name] for name in names]).T for names in (INTS, CATS))
        yield {"dense": dense, "sparse": sparse, "label": batch["label"]}

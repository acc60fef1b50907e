"""Batch inference: each rank writes its predictions to Parquet, beside their string keys.

mpirun -np 3 python examples/predict.py clicks/valid checkpoint.pt predictions

The ranks never talk to each other. Their files, in rank order, hold the rows in the order of the input.
"""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from clicks import FEATURES, Model

from gpu_loader import Column, Loader

files, checkpoint, output = sys.argv[1:]
keys = {name: Column(name, raw=True) for name in ("user", "item")}
loader = Loader(files, batch_size=4096, columns=FEATURES | keys)
model = Model().to(loader.device).eval()
model.load_state_dict(torch.load(checkpoint, map_location="cpu")["model"])

Path(output).mkdir(exist_ok=True)
schema = pa.schema({"user": pa.string(), "item": pa.string(), "score": pa.float32()})
with torch.no_grad(), pq.ParquetWriter(f"{output}/part-{loader.world.rank:05}.parquet", schema) as writer:
    for batch in loader:
        score = model(batch).sigmoid().cpu().numpy()
        writer.write_table(pa.table({"user": batch["user"], "item": batch["item"], "score": score}, schema))

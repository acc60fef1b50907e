"""DeepSpeed with ZeRO. The loader's state travels in the checkpoint's client_state.

deepspeed examples/train_deepspeed.py clicks
"""

import sys
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
from clicks import FEATURES, Model, log_loss

from gpu_loader import Loader

# With model parallelism, pass one object as group= here and as mpu= below.
train = Loader(f"{sys.argv[-1]}/train", columns=FEATURES, label="label", shuffle=True)
valid = Loader(f"{sys.argv[-1]}/valid", columns=FEATURES, label="label")
model = Model()
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.03),
    config={"train_micro_batch_size_per_gpu": train.batch_size, "zero_optimization": {"stage": 1}},
)
if Path("checkpoints/latest").exists():
    _, client_state = engine.load_checkpoint("checkpoints")
    train.load_state_dict(client_state["loader"])

for epoch in range(train.epoch, 2):
    for features, label in train:
        engine.backward(log_loss(engine(features), label))
        engine.step()
        if train.step % 50 == 0:
            engine.save_checkpoint("checkpoints", client_state={"loader": train.state_dict()})

    with torch.no_grad():
        loss = sum(log_loss(engine(features), label, "sum") for features, label in valid)
    dist.all_reduce(loss)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: {dist.get_world_size()} ranks, validation loss {loss / valid.num_rows:.4f}")

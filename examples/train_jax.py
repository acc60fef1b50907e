"""A JAX loop with one device for each rank, and checkpoints in mid-epoch.

JAX_COORDINATOR_ADDRESS=localhost:7700 mpirun -np 2 python examples/train_jax.py clicks        (or python)
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from clicks import BUCKETS, FEATURES

from gpu_loader import Loader, World
from gpu_loader.integrations.jax import to_jax

EPOCHS = 2
CHECKPOINT = Path("checkpoint.npz")

world = World.detect()
if world.size > 1:
    jax.distributed.initialize(None, world.size, world.rank, local_device_ids=[world.local_rank])
by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["rows"]), jax.P("rows"))

# With pad_last, every batch has one shape, so nothing is compiled twice.
options = {"columns": FEATURES, "label": "label", "pad_last": True}
train = Loader(f"{sys.argv[1]}/train", shuffle=True, **options)
valid = Loader(f"{sys.argv[1]}/valid", **options)


def joined(batch):
    """The ranks' batches as one. Each part stays where it is."""
    return jax.make_array_from_process_local_data(by_rows, to_jax(batch))


@jax.jit
def total_loss(weights, features, label):
    logits = (jnp.log1p(features["dense"]) - 3) @ weights["dense"] + weights["bias"]
    logits += weights["sparse"][features["sparse"]].sum(1)
    return jnp.where(features["__padding"], 0, jax.nn.softplus(logits) - label * logits).sum()


@jax.jit
def update(weights, features, label):
    slopes = jax.grad(total_loss)(weights, features, label)
    rates = {"dense": 0.5, "bias": 0.5, "sparse": 15.0}
    return {name: weights[name] - rates[name] * slopes[name] / len(label) for name in weights}


weights = {"dense": np.zeros(2), "bias": np.zeros(()), "sparse": np.zeros(BUCKETS)}
if CHECKPOINT.exists():
    weights = dict(np.load(CHECKPOINT))
    train.load_state_dict(json.loads(weights.pop("loader").item()))

for epoch in range(train.epoch, EPOCHS):
    for features, label in map(joined, train):
        weights = update(weights, features, label)
        if train.step % 50 == 0 and world.rank == 0:
            np.savez("new.npz", loader=json.dumps(train.state_dict()), **weights)
            Path("new.npz").replace(CHECKPOINT)

    loss = sum(float(total_loss(weights, *batch)) for batch in map(joined, valid)) / valid.num_rows
    if world.rank == 0:
        print(f"epoch {epoch}: {world.size} ranks, validation loss {loss:.4f}")

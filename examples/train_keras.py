"""Keras 3, with checkpoints in mid-epoch that resume on any number of ranks.

KERAS_BACKEND=torch mpirun -np 2 python examples/train_keras.py clicks
KERAS_BACKEND=jax JAX_COORDINATOR_ADDRESS=localhost:7700 mpirun -np 2 python examples/train_keras.py clicks
KERAS_BACKEND=tensorflow python examples/train_keras.py clicks
"""

import sys

import keras
from clicks import BUCKETS, FEATURES

from gpu_loader import Loader, World, init_distributed
from gpu_loader.integrations.keras import ResumeCallback, to_keras

world = World.detect()
if keras.backend.backend() == "torch":
    init_distributed()
elif keras.backend.backend() == "jax" and world.size > 1:
    import jax

    jax.distributed.initialize(None, world.size, world.rank, local_device_ids=[world.local_rank])
    keras.distribution.set_distribution(keras.distribution.DataParallel())

keras.utils.set_random_seed(0)
inputs = {"dense": keras.Input([2], name="dense"), "sparse": keras.Input([3], dtype="int32", name="sparse")}
ids = keras.layers.Embedding(BUCKETS, 1, embeddings_initializer="zeros")(inputs["sparse"])
logits = keras.layers.Dense(1, name="linear")(keras.ops.log1p(inputs["dense"])) + keras.ops.sum(ids, axis=1)
model = keras.Model(inputs, logits)
model.compile(keras.optimizers.Adam(0.03), keras.losses.BinaryCrossentropy(from_logits=True))

# JAX needs one shape on all its processes. The filler rows get a sample weight of 0.
options = {"columns": FEATURES, "label": "label", "pad_last": True}
train = Loader(f"{sys.argv[1]}/train", shuffle=True, **options)
valid = Loader(f"{sys.argv[1]}/valid", **options)
resume = ResumeCallback(train, "checkpoint.weights.h5", every=50)
history = model.fit(to_keras(train), validation_data=to_keras(valid), epochs=2, callbacks=[resume], verbose=0)
if world.rank == 0:
    for epoch, loss in zip(history.epoch, history.history.get("val_loss", []), strict=True):
        print(f"epoch {epoch}: {world.size} ranks, validation loss {loss:.4f}")

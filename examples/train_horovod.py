"""Horovod. Every rank takes the same number of steps, so there is no need for hvd.join().

horovodrun -np 2 python examples/train_horovod.py clicks
"""

import sys

import horovod.torch as hvd
import torch
from clicks import FEATURES, Model, log_loss

from gpu_loader import Loader

hvd.init()
if torch.cuda.is_available():
    torch.cuda.set_device(hvd.local_rank())

train = Loader(f"{sys.argv[1]}/train", hvd.rank(), hvd.size(), columns=FEATURES, label="label", shuffle=True)
valid = Loader(f"{sys.argv[1]}/valid", hvd.rank(), hvd.size(), columns=FEATURES, label="label")
model = Model().to(train.device)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), lr=0.03), model.named_parameters())

for epoch in range(2):
    for features, label in train:
        optimizer.zero_grad()
        log_loss(model(features), label).backward()
        optimizer.step()

    with torch.no_grad():
        loss = sum(log_loss(model(features), label, "sum") for features, label in valid)
    loss = hvd.allreduce(loss, op=hvd.Sum)
    if hvd.rank() == 0:
        print(f"epoch {epoch}: {hvd.size()} ranks, validation loss {loss / valid.num_rows:.4f}")

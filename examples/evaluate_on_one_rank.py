"""Train on all ranks, and evaluate on one, for a metric that needs every prediction in one place.

mpirun -np 2 python examples/evaluate_on_one_rank.py clicks
"""

import sys

import torch
import torch.distributed as dist
from clicks import FEATURES, Model, log_loss

from gpu_loader import Loader, init_distributed

world = init_distributed()
train = Loader(f"{sys.argv[1]}/train", columns=FEATURES, label="label", shuffle=True)
model = Model().to(train.device)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for features, label in train:
    optimizer.zero_grad()
    log_loss(parallel(features), label).backward()
    optimizer.step()

if world.rank == 0:
    # As rank 0 of 1, this loader reads every row. Without the two numbers it would read only rank 0's share.
    valid = Loader(f"{sys.argv[1]}/valid", 0, 1, columns=FEATURES, label="label")
    with torch.no_grad():
        # The bare model, because the DDP wrapper may wait for the other ranks.
        scores, labels = map(torch.cat, zip(*((model(x), y) for x, y in valid), strict=True))
    precision = labels[scores.topk(1000).indices].float().mean()
    print(f"{len(labels)} rows, precision at 1000: {precision:.3f}")
dist.barrier()

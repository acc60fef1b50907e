"""TorchRec's DLRM, with its embedding tables sharded over the ranks, and checkpoints in mid-epoch.

python examples/clicks.py clicks
mpirun -np 2 python examples/torchrec_dlrm.py clicks        (or torchrun, srun, python)
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torchrec import EmbeddingBagCollection
from torchrec.distributed import DistributedModelParallel
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter

from gpu_loader import Features, Keyed, Loader, Stack, Vocab, init_distributed
from gpu_loader.integrations.torchrec import embedding_configs, to_batch

CHECKPOINT = Path("checkpoint")
WIDTH = 8
COLUMNS = {
    "dense": Stack(["price", "dwell"], fill=0, log1p=True, scale="standard"),
    "sparse": Keyed(["user", "item", "device", "history"], vocab=Vocab()),
    "label": "label",
}

world = init_distributed()
features = Features.fit(f"{sys.argv[1]}/train", COLUMNS, group=dist.group.WORLD)
# Sharded tables exchange embeddings on every step, and want batches of one size on all ranks.
options = {"columns": features, "label": "label", "batch_size": 256}
train = Loader(f"{sys.argv[1]}/train", shuffle=True, drop_last=True, **options)
valid = Loader(f"{sys.argv[1]}/valid", pad_last=True, **options)

torch.manual_seed(0)
bags = EmbeddingBagCollection(embedding_configs(features, WIDTH), device=torch.device("meta"))
apply_optimizer_in_backward(torch.optim.Adagrad, bags.parameters(), {"lr": 0.05, "eps": 1e-8})
dlrm = DLRM(bags, 2, [16, WIDTH], [32, 1], dense_device=train.device)
model = DistributedModelParallel(DLRMTrain(dlrm), device=train.device)
dense_parameters = dict(in_backward_optimizer_filter(model.named_parameters()))
optimizer = KeyedOptimizerWrapper(dense_parameters, lambda parameters: torch.optim.Adam(parameters, lr=0.01))
optimizer.init_state()  # A checkpoint loads only into state that exists.

parts = {"model": model, "optimizers": CombinedOptimizer([model.fused_optimizer, optimizer]), "loader": train}
if CHECKPOINT.exists():
    # One by one: where the ranks hold different tables, dcp would look for the loader under another key.
    for name, part in parts.items():
        dcp.load({name: part}, checkpoint_id=CHECKPOINT)

for epoch in range(train.epoch, 2):
    for batch in train:
        optimizer.zero_grad()
        loss, _ = model(to_batch(batch, train))
        loss.backward()
        optimizer.step()
        if train.step % 50 == 0:
            dcp.save(parts, checkpoint_id=CHECKPOINT)

    total = torch.zeros((), device=valid.device)
    with torch.no_grad():
        for inputs, label in valid:
            real = ~inputs.pop("__padding")
            _, (_, logits, _) = model(to_batch((inputs, label), valid))
            total += torch.nn.functional.binary_cross_entropy_with_logits(
                logits[real], label[real].float(), reduction="sum"
            )
    dist.all_reduce(total)
    if world.rank == 0:
        print(f"epoch {epoch}: {world.size} ranks, validation loss {total / valid.num_rows:.4f}")

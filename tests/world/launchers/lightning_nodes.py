"""One node's part of a job in which Lightning starts two ranks on each of two nodes."""

import json
import sys
from dataclasses import astuple
from pathlib import Path

import lightning
import torch

from gpu_loader import Loader


class Model(lightning.LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.linear, self.folder, self.ids = torch.nn.Linear(1, 1), folder, []

    def training_step(self, batch):
        self.ids += batch["id"].tolist()
        return self.linear(batch["x"][:, None]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        record = {"place": astuple(self.trainer.train_dataloader.world)[:4], "ids": self.ids}
        (self.folder / f"rank-{self.global_rank}.json").write_text(json.dumps(record))
        self.trainer.strategy.barrier()


if __name__ == "__main__":
    folder, strategy = Path(sys.argv[1]), sys.argv[2]
    trainer = lightning.Trainer(
        accelerator="cpu", strategy=strategy, devices=2, num_nodes=2, max_epochs=1, barebones=True
    )
    trainer.fit(Model(folder), Loader(folder / "rows", batch_size=16, device="cpu"))

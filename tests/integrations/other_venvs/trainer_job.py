"""Runs of `LoaderTrainer` that record their rows. As a script, a job for two ranks."""

import sys
from pathlib import Path

import pyarrow.parquet as pq
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from gpu_loader import ArgumentError, Loader
from gpu_loader.integrations.transformers import LoaderTrainer
from tests.integrations.resuming import new_loader, save_record


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def forward(self, id, x, labels):
        if self.training:
            self.batches.append(id.tolist())
        return {"loss": (self.weight * x - labels).square().mean(), "id": id}


def arguments(folder, **options):
    saves = "steps" if "save_steps" in options else "no"
    options = {"num_train_epochs": 2, "learning_rate": 0.01, "save_strategy": saves, **options}
    return TrainingArguments(str(folder / "out"), use_cpu=True, disable_tqdm=True, **options)


def new_trainer(folder, data=None, **options):
    return LoaderTrainer(Model(), arguments(folder, **options), train_dataset=data)


def train(folder, batch_size, resume=None, **options):
    trainer, taken = new_trainer(folder, new_loader(folder, batch_size, label="y"), **options), []

    class Counter(TrainerCallback):
        def on_step_end(self, *_, **__):
            taken.append(len(trainer.model.batches))

    trainer.add_callback(Counter())
    trainer.train(resume and str(folder / "out" / resume))
    trainer.accelerator.wait_for_everyone()
    weight, (rate,) = trainer.model.weight.item(), set(trainer.lr_scheduler.get_last_lr())
    return {"batches": trainer.model.batches, "taken": taken, "weight": weight, "rate": rate}


def evaluate(folder, **options):
    trainer, evaluated = new_trainer(folder, **options), []
    trainer.compute_metrics = lambda output: evaluated.extend(output.predictions.tolist()) or {}
    loader, table = Loader(folder / "rows", batch_size=100, label="y"), pq.read_table(folder / "rows")
    result = {"loss": trainer.evaluate(loader)["eval_loss"], "evaluated": sorted(evaluated)}
    true_loss = float(((table["x"].to_numpy() - table["y"].to_numpy()) ** 2).mean())
    return {**result, "true loss": true_loss, "predicted": trainer.predict(loader).predictions.tolist()}


def plain_trainer(folder):
    try:
        Trainer(Model(), arguments(folder), train_dataset=new_loader(folder)).train()
    except ArgumentError as error:
        return str(error)
    return "no error"


if __name__ == "__main__":
    folder, options = Path(sys.argv[1]), {"gradient_accumulation_steps": 3}
    record = {
        "whole": train(folder, 16, save_steps=2, **options),
        "resumed": train(folder, 16, resume="checkpoint-2", **options),
        "evaluation": evaluate(folder),
        "plain": plain_trainer(folder),
    }
    save_record(folder, torch.distributed.get_rank(), record)
    torch.distributed.destroy_process_group()

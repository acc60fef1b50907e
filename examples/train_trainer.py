"""Hugging Face's Trainer, with evaluation, and checkpoints that resume on any number of ranks.

torchrun --nproc-per-node 2 examples/train_trainer.py clicks        (or accelerate launch, python)
"""

import sys
from pathlib import Path

import torch
from clicks import FEATURES, Model, log_loss
from transformers import TrainingArguments

from gpu_loader import Loader
from gpu_loader.integrations.transformers import LoaderTrainer


class Clicks(Model):
    # Each output of the loader is a keyword argument, and its label is `labels`.
    def forward(self, dense, sparse, labels):
        logits = super().forward({"dense": dense, "sparse": sparse})
        return {"loss": log_loss(logits, labels), "logits": logits}


def accuracy(output):
    return {"accuracy": ((output.predictions > 0) == output.label_ids).mean()}


arguments = TrainingArguments(
    "checkpoints",
    num_train_epochs=2,
    learning_rate=0.05,
    save_steps=50,
    eval_strategy="epoch",
    use_cpu=not torch.cuda.is_available(),
)
trainer = LoaderTrainer(
    Clicks(),
    arguments,
    train_dataset=Loader(f"{sys.argv[1]}/train", columns=FEATURES, label="label", shuffle=True),
    eval_dataset=Loader(f"{sys.argv[1]}/valid", columns=FEATURES, label="label"),
    compute_metrics=accuracy,
)
trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
loss = trainer.evaluate()["eval_loss"]
trainer.accelerator.print(f"epoch 1: {arguments.world_size} ranks, validation loss {loss:.4f}")
trainer.accelerator.end_training()

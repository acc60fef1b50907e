"""accelerate, with gradient accumulation, exact metrics and checkpoints in mid-epoch.

accelerate launch examples/train_accelerate.py clicks        (or torchrun, python)
"""

import sys
from pathlib import Path

import torch
from clicks import FEATURES, Model, log_loss

from gpu_loader import Loader
from gpu_loader.integrations.accelerate import LoaderAccelerator

EPOCHS = 2
CHECKPOINT = Path("checkpoint")

accelerator = LoaderAccelerator(gradient_accumulation_steps=2, cpu=not torch.cuda.is_available())
model = Model()
model, optimizer, train, valid = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters(), lr=0.05),
    Loader(f"{sys.argv[1]}/train", columns=FEATURES, label="label", shuffle=True),
    Loader(f"{sys.argv[1]}/valid", columns=FEATURES, label="label"),
)
accelerator.register_for_checkpointing(train)
if CHECKPOINT.exists():
    accelerator.load_state(CHECKPOINT)

for epoch in range(train.epoch, EPOCHS):
    for features, label in train:
        with accelerator.accumulate(model):
            accelerator.backward(log_loss(model(features), label))
            optimizer.step()
            optimizer.zero_grad()
        # Gradients are not saved, so save only when they have just been applied.
        if accelerator.sync_gradients and train.step % 50 == 0:
            accelerator.save_state(CHECKPOINT)

    with torch.no_grad():
        losses = [accelerator.gather_for_metrics(log_loss(model(x), label, "none")) for x, label in valid]
    loss = torch.cat(losses).mean()
    accelerator.print(f"epoch {epoch}: {accelerator.num_processes} ranks, validation loss {loss:.4f}")
accelerator.end_training()

"""A checkpoint from any step and any hook goes on with the batches of an unbroken run."""

import lightning
import pytest
import torch

from gpu_loader import Loader, LoaderWarning, Mix
from gpu_loader.integrations.lightning import ResumeCallback
from tests.catalog.tables import write

HOOKS = ("epoch_start", "batch_start", "in_step", "batch_end", "validation_end", "epoch_end")


class OneCycle(lightning.LightningModule):
    """Its checkpoints hold the batches that it has trained on."""

    def __init__(self, estimate, save_to):
        super().__init__()
        self.linear, self.estimate, self.save_to = torch.nn.Linear(1, 1), estimate, save_to
        self.batches, self.validated = [], set()

    def training_step(self, batch):
        self.save("in_step")
        self.batches.append([self.current_epoch, batch["id"].tolist()])
        return self.linear(batch["id"][:, None] / 100).square().mean()

    def validation_step(self, batch):
        self.validated.add(len(self.batches))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        steps = self.trainer.estimated_stepping_batches if self.estimate else 100
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["batches"] = self.batches

    def on_load_checkpoint(self, checkpoint):
        self.batches = checkpoint["batches"]

    def on_train_epoch_start(self):
        self.save("epoch_start")

    def on_train_batch_start(self, *_):
        self.save("batch_start")

    def on_train_batch_end(self, *_):
        self.save("batch_end")

    def on_validation_end(self):
        self.save("validation_end")

    def on_train_epoch_end(self):
        self.save("epoch_end")

    def save(self, hook):
        if self.save_to:
            self.trainer.save_checkpoint(self.save_to / f"{hook}-{len(self.batches)}.ckpt")


@pytest.fixture
def rows(tmp_path):
    write(tmp_path / "rows/a.parquet", {"id": range(100)}, row_group_size=10)
    return tmp_path / "rows"


def fit(train, *, estimate=True, save_to=None, resume=None, validate=None, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    options = {
        "max_epochs": 2,
        "num_sanity_val_steps": 0,
        "callbacks": [ResumeCallback()],
        **quiet,
        **options,
    }
    module = OneCycle(estimate, save_to)
    lightning.Trainer(accelerator="cpu", **options).fit(module, train, validate, ckpt_path=resume)
    return module


def shuffled(rows, batch_size=34):
    return Loader(rows, batch_size=batch_size, shuffle=True, device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"estimate": False}, marks=pytest.mark.slow),
        pytest.param({"max_steps": 6}, marks=pytest.mark.slow),
        pytest.param({"max_steps": 6, "estimate": False}, marks=pytest.mark.slow),
        pytest.param({"limit_val_batches": 0}, marks=pytest.mark.slow),
        pytest.param({"val_check_interval": 2}, marks=pytest.mark.slow),
        pytest.param({"limit_train_batches": 2}, marks=pytest.mark.slow),
        pytest.param({"reload_dataloaders_every_n_epochs": 1}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_checkpoint_goes_on_as_the_unbroken_run_did(rows, tmp_path, options):
    options = {**options, "validate": Loader(rows, device="cpu")}
    whole = fit(shuffled(rows), save_to=tmp_path, **options)
    checkpoints = sorted(tmp_path.glob("*.ckpt"))
    assert {path.stem.partition("-")[0] for path in checkpoints} >= set(HOOKS) - {"validation_end"}
    wrong = []
    for path in checkpoints:
        resumed, taken = fit(shuffled(rows), resume=path, **options), int(path.stem.partition("-")[2])
        if resumed.batches != whole.batches or not resumed.validated >= {
            n for n in whole.validated if n > taken
        }:
            wrong.append(path.stem)
    assert wrong == []


def test_a_loader_that_was_set_up_early_warns_without_the_callback(rows, tmp_path):
    fit(shuffled(rows), save_to=tmp_path)
    with pytest.warns(LoaderWarning, match="estimated_stepping_batches; add .*ResumeCallback"):
        fit(shuffled(rows), resume=tmp_path / "batch_end-1.ckpt", callbacks=[])
    fit(shuffled(rows), resume=tmp_path / "epoch_end-3.ckpt", callbacks=[])


def test_a_mix_keeps_its_past_at_the_end_of_an_epoch(rows, tmp_path):
    write(tmp_path / "few/a.parquet", {"id": range(100, 150)}, row_group_size=10)

    def mix(*place):
        return Mix(
            [Loader(at, *place, batch_size=50, shuffle=True) for at in (rows, tmp_path / "few")], [1, 1]
        )

    # Two ranks took the first epoch, and with it half of the larger source.
    ranks = [mix(rank, 2) for rank in range(2)]
    before = [row for each in ranks for batch in each for row in batch["id"].tolist()]
    fit(mix(), save_to=tmp_path, max_epochs=1, estimate=False)
    checkpoint = torch.load(tmp_path / "epoch_end-2.ckpt")
    checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"] = [ranks[0].state_dict()]
    torch.save({**checkpoint, "batches": []}, tmp_path / "two.ckpt")
    after = [
        row for _, ids in fit(mix(), resume=tmp_path / "two.ckpt", estimate=False).batches for row in ids
    ]
    assert sorted(row for row in before + after if row < 100) == list(range(100))


def test_the_next_epoch_may_be_of_other_data(rows, tmp_path):
    fit(shuffled(rows), save_to=tmp_path, max_epochs=1, estimate=False)
    write(rows / "b.parquet", {"id": range(100, 120)}, row_group_size=10)
    resumed = fit(shuffled(rows), resume=tmp_path / "epoch_end-3.ckpt", estimate=False)
    assert sorted(row for epoch, ids in resumed.batches if epoch for row in ids) == list(range(120))

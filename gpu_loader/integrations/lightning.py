"""Resume a Lightning run in mid-epoch, whatever has changed and whenever it was saved."""

from contextlib import suppress
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from gpu_loader.errors import ArgumentError, StateError

__all__ = ["ResumeCallback"]


class ResumeCallback(Callback):
    """Makes a resumed run go on with the first batch that the model has not trained on.

    Lightning restores the count of batches that it had taken, and ends the epoch when that reaches
    `len(loader)`. Once the rows per step have changed, it would end too early, or run out of batches before
    it gets to validate. If `estimated_stepping_batches` has set the loader up, it restores no state at all.
    """

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # A signal or an exception can have a checkpoint saved inside a step, which is then taken again.
        counter: Any = trainer.fit_loop.epoch_loop.batch_progress.current
        saved = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
        loader: Any = trainer.train_dataloader
        if counter.ready > counter.processed and "combined_loader" in saved and hasattr(loader, "steps_left"):
            # Between a restore and its first batch, the counter is still that of the old run.
            with suppress(ArgumentError):
                saved["combined_loader"] = [loader.state_dict(unconsumed=1)]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if loader is None or not hasattr(loader, "steps_left"):
            raise ArgumentError(
                f"ResumeCallback needs one Loader or Mix to train on, not {type(loader).__name__}; "
                "pass it to Lightning bare, without a DataLoader around it"
            )
        loop = trainer.fit_loop
        # Lightning has taken the state out of the checkpoint, and holds it until a loader is set up.
        waiting, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
        if not loop.restarting:
            # A new epoch may be one of other data. If not, a Mix needs to know where its sources stand.
            with suppress(StateError):
                for state in waiting:
                    loader.load_state_dict(state)
            return
        for state in waiting:
            loader.load_state_dict(state)
        progress: Any = loop.epoch_loop.batch_progress
        if loop.restarted_on_epoch_end:
            # With max_steps, Lightning would carry the finished epoch's count into the next, and skip that.
            loop.epoch_progress.increment_completed()
            loop.reset_restart_stage()
            progress.reset_on_run()
            return
        counter, length = progress.current, int(trainer.num_training_batches)
        if counter.ready > counter.processed:
            progress.is_last_batch = progress.is_last_batch and not loader.steps_left
        elif not loader.step and loop.restarted_on_epoch_start:
            # Saved as an epoch began, with the counter of the one before.
            progress.reset_on_run()
        taken = length if progress.is_last_batch else length - loader.steps_left
        if length < len(loader):
            # limit_train_batches is a number of batches, however many rows they hold.
            taken = max(taken, min(counter.processed, length - 1))
        # All four move together, because Lightning reads from their differences where it was stopped.
        shift = taken - counter.processed
        for stage in ("ready", "started", "processed", "completed"):
            setattr(counter, stage, getattr(counter, stage) + shift)

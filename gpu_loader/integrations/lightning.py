"""Resume a Lightning run in mid-epoch on another number of ranks, or with another batch size."""

from lightning.pytorch import Callback, LightningModule, Trainer

from gpu_loader.errors import ArgumentError

__all__ = ["ResumeCallback"]


class ResumeCallback(Callback):
    """Sets Lightning's batch counter by the rows that are left.

    Lightning restores the count of batches that it had taken, and ends the epoch when that reaches
    `len(loader)`. Once the rows per step have changed, it would end too early, or run out of batches before
    it gets to validate.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if loader is None or not hasattr(loader, "steps_left"):
            raise ArgumentError(
                f"ResumeCallback needs one Loader or Mix to train on, not {type(loader).__name__}; "
                "pass it to Lightning bare, without a DataLoader around it"
            )
        loop = trainer.fit_loop
        if not loop.restarting:
            return
        progress = loop.epoch_loop.batch_progress
        if loop.restarted_on_epoch_end:
            # With max_steps, Lightning would carry the finished epoch's count into the next, and skip that.
            loop.epoch_progress.increment_completed()
            loop.reset_restart_stage()
            progress.reset_on_run()
            return
        counter, length = progress.current, int(trainer.num_training_batches)
        taken = length if progress.is_last_batch else length - loader.steps_left
        if length < len(loader):
            # limit_train_batches is a number of batches, however many rows they hold.
            taken = max(taken, min(counter.ready, length - 1))
        # All four move together, because Lightning reads from their differences where it was stopped.
        shift = taken - counter.ready
        for stage in ("ready", "started", "processed", "completed"):
            setattr(counter, stage, getattr(counter, stage) + shift)

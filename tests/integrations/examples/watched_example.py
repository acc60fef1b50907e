"""Run an example as it is, while noting the rows of each training step, and perhaps failing at one.

python -m tests.integrations.examples.watched_example RECORD STOP_AT examples/train_ddp.py clicks
"""

import json
import runpy
import sys
import warnings
from pathlib import Path

import gpu_loader

record, stop_at, *sys.argv = sys.argv[1:]


class Watched(gpu_loader.Loader):
    def __init__(self, files, **options):
        if files.endswith("train"):
            options |= {"row_index": True, "transform": self.note}
        super().__init__(files, **options)

    def note(self, batch):
        rows = batch.pop("__row")
        if self._running is None:  # peek() starts no pass, and nothing trains on its batch.
            return batch
        if self.step == int(stop_at):
            raise RuntimeError("the job is stopped")
        rows = rows[~batch["__padding"]] if "__padding" in batch else rows
        with open(f"{record}-{self.world.rank}.jsonl", "a") as file:
            print(json.dumps([self.epoch, self.step, rows.tolist()]), file=file)
        return batch


gpu_loader.Loader = Watched
warnings.simplefilter("error", gpu_loader.LoaderWarning)
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")

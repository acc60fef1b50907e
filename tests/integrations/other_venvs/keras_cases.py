"""Keras in one process. test_frameworks.py runs these on each backend."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from keras.src.trainers.data_adapters.torch_data_loader_adapter import TorchDataLoaderAdapter

from gpu_loader import ArgumentError, Column, ColumnError, Loader, StateError
from gpu_loader.integrations.keras import ResumeCallback, to_keras
from tests.catalog.tables import write

ROWS = 100
STORED = Path(__file__).parent / "stored"


class Counter(keras.Model):
    """Counts in a weight how often it has trained on each row, so a checkpoint holds the counts too."""

    def __init__(self):
        super().__init__()
        self.seen = self.add_weight([ROWS], "zeros", trainable=False)
        self.slope = self.add_weight([1], "ones")
        self.built = True

    def call(self, features, training=False):
        if training:
            self.seen.assign_add(keras.ops.sum(keras.ops.one_hot(features["id"], ROWS), axis=0))
        return keras.ops.cast(features["id"], "float32")[:, None] * self.slope


class Stop(keras.callbacks.Callback):
    def __init__(self, steps, crash):
        super().__init__()
        self.left, self.crash = steps, crash

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left and self.crash:
            raise InterruptedError
        self.model.stop_training = not self.left


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "rows/a.parquet", {"id": range(ROWS), "y": [0.0] * ROWS}, row_group_size=10)
    return tmp_path


def new_loader(folder, batch_size=30, **options):
    return Loader(folder / "rows", batch_size=batch_size, **{"label": "y", "shuffle": True, **options})


def new_model(**options):
    model = Counter()
    model.compile(keras.optimizers.Adam(0.01), "mae", **options)
    return model


def fit(folder, batch_size=30, *, stop=None, steps_per_execution=1, **options):
    model, loader = new_model(steps_per_execution=steps_per_execution), new_loader(folder, batch_size)
    callbacks = [ResumeCallback(loader, folder / "a.weights.h5", every=1), *([stop] if stop else [])]
    model.fit(to_keras(loader), callbacks=callbacks, verbose=0, **{"epochs": 2, **options})
    return model


def test_each_epoch_has_every_row_once_and_is_validated(folder):
    model, loader = new_model(), new_loader(folder)
    history = model.fit(to_keras(loader), validation_data=to_keras(new_loader(folder)), epochs=3, verbose=0)
    assert model.seen.numpy().tolist() == [3] * ROWS
    assert loader.stats.batches == 3 * len(loader)
    assert history.history["val_loss"][-1] == pytest.approx(49.5 * model.slope.numpy().item(), rel=1e-5)


@pytest.mark.parametrize("label", ["y", None])
def test_predictions_come_in_order(folder, label):
    loader = new_loader(folder, columns=["id"], label=label, shuffle=False)
    assert new_model().predict(to_keras(loader), verbose=0)[:, 0].tolist() == list(range(ROWS))


@pytest.mark.parametrize("crash", [True, False])
def test_a_stop_at_any_step_ends_with_the_weights_of_an_unbroken_run(folder, crash):
    whole = fit(folder).slope.numpy()
    for steps in range(1, 8):
        (folder / "a.weights.h5").unlink()
        try:
            fit(folder, stop=Stop(steps, crash))
        except InterruptedError:
            assert crash
        model = fit(folder)
        assert model.seen.numpy().tolist() == [2] * ROWS
        assert model.slope.numpy() == whole


@pytest.mark.parametrize("batch_size", [7, 100])
def test_resuming_with_another_batch_size(folder, batch_size):
    fit(folder, stop=Stop(2, crash=False))
    assert fit(folder, batch_size).seen.numpy().tolist() == [2] * ROWS


def test_resuming_with_several_steps_in_an_execution(folder):
    if keras.backend.backend() == "torch":
        with pytest.raises(ArgumentError, match="steps_per_execution=1"):
            fit(folder, steps_per_execution=3)
        return
    fit(folder, 10, steps_per_execution=3, stop=Stop(2, crash=False))
    assert fit(folder, 10, steps_per_execution=3).seen.numpy().tolist() == [2] * ROWS


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only Keras on JAX fetches a batch ahead")
@pytest.mark.parametrize("steps", [1, 3, 4])
def test_a_batch_that_was_fetched_ahead_is_not_lost(folder, monkeypatch, steps):
    # A stand-in for an accelerator: Keras fetches ahead wherever the platform is not called "cpu".
    monkeypatch.setattr("jax.default_backend", lambda: "accelerator")
    fit(folder, stop=Stop(steps, crash=False))
    assert fit(folder).seen.numpy().tolist() == [2] * ROWS


def test_short_keras_epochs_go_on_through_the_loaders(folder):
    fit(folder, 25, steps_per_epoch=2, epochs=4, stop=Stop(4, crash=False))
    assert fit(folder, 25, steps_per_epoch=2, epochs=4).seen.numpy().tolist() == [2] * ROWS


def test_building_the_model_keeps_a_loaded_position(folder):
    old, new, model = new_loader(folder), new_loader(folder), new_model()
    first, _ = next(iter(old))
    new.load_state_dict(old.state_dict())
    model.fit(to_keras(new), verbose=0)
    assert (model.seen.numpy() + np.bincount(first["id"], minlength=ROWS)).tolist() == [1] * ROWS


def test_filler_has_no_weight(folder):
    model = new_model(weighted_metrics=["mae"])
    result = model.evaluate(to_keras(new_loader(folder, pad_last=True)), return_dict=True, verbose=0)
    assert result["mae"] == pytest.approx(49.5)


def test_a_transform_can_weigh_the_rows(folder):
    def weighed(batch):
        return batch, batch.pop("y"), (batch["id"] < 10).to(torch.float32)

    data = to_keras(new_loader(folder, label=None, transform=weighed, pad_last=True))
    result = new_model(weighted_metrics=["mae"]).evaluate(data, return_dict=True, verbose=0)
    assert result["mae"] == pytest.approx(4.5)


def test_the_stored_checkpoint_resumes(tmp_path):
    shutil.copytree(STORED / "keras-1", tmp_path, dirs_exist_ok=True)
    model, loader = new_model(), new_loader(tmp_path)
    model.fit(to_keras(loader), epochs=2, callbacks=[ResumeCallback(loader, tmp_path / "a.weights.h5")])
    assert (loader.stats.batches, model.seen.numpy().tolist()) == (6, [2] * ROWS)


def test_keras_may_not_shard_a_second_time(folder, monkeypatch):
    # A stand-in for a distribution over two processes.
    two = SimpleNamespace(auto_shard_dataset=True, num_data_shards=2, data_shard_id=0)
    monkeypatch.setattr("keras.src.distribution.distribution_lib.distribution", lambda: two)
    wrapped = torch.utils.data.DataLoader(new_loader(folder, global_rank=0, global_size=2), batch_size=None)
    with pytest.raises(ArgumentError, match=r"keras would divide .*to_keras"):
        next(TorchDataLoaderAdapter(wrapped).get_numpy_iterator())


def test_what_cannot_work_is_named(folder):
    with pytest.raises(ArgumentError, match="class_weight= cannot be used"):
        fit(folder, class_weight={0: 2.0})
    with pytest.raises(ColumnError, match="'id' is raw"):
        new_model().fit(to_keras(new_loader(folder, columns=[Column("id", raw=True)])))
    with pytest.raises(ArgumentError, match="leave out pad_last"):
        new_model().predict(to_keras(new_loader(folder, label=None, pad_last=True)))
    with pytest.raises(ArgumentError, match="not list"):
        to_keras([])
    with pytest.raises(ArgumentError, match=r"ends in \.weights\.h5"):
        ResumeCallback(new_loader(folder), "backup")
    new_model().save_weights(folder / "a.weights.h5")
    with pytest.raises(StateError, match="holds no Loader's state"):
        fit(folder)

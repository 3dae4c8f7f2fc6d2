"""A program that uses Lightning's Trainer."""

import os

import lightning
import pytest
import torch
from digests import digest
from lightning.pytorch import callbacks, strategies
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric

from rankcall import ArgumentError, StateError
from rankcall.torch.lightning import GuardCallback

from .common import (
    ACCUMULATED,
    BATCH_SIZE,
    EPOCHS,
    LENGTH,
    Observer,
    Stream,
    Words,
    classifier,
    seed_all,
    world_size,
)

QUIET = {"accelerator": "cpu", "logger": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    def __init__(self, observe=lambda *_: None):
        super().__init__()
        self.classifier, self.mean, self.observe = classifier(), MeanMetric(), observe
        self.history = []  # Only the two hooks below keep it.

    def on_save_checkpoint(self, checkpoint):
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint):
        self.history = checkpoint["history"]

    def loss(self, batch):
        return cross_entropy(self.classifier(batch["input_ids"]), batch["labels"])

    def training_step(self, batch):
        self.observe("batch", self.global_step)
        loss = self.loss(batch)
        self.mean(loss)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("held_out", self.loss(batch), sync_dist=True)

    def on_train_epoch_start(self):
        """A resume inside the epoch must not do this twice."""
        self.trainer.optimizers[0].param_groups[0]["weight_decay"] += 0.1

    def on_train_epoch_end(self):
        self.history.append({name: float(value) for name, value in self.trainer.callback_metrics.items()})
        self.observe("epoch's end", self.global_step)

    def configure_optimizers(self):
        optimizer, kinds = torch.optim.AdamW(self.parameters(), 0.01), torch.optim.lr_scheduler
        plateau = kinds.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
        return [optimizer], [
            {"scheduler": kinds.StepLR(optimizer, 2, 0.9), "interval": "step"},
            {"scheduler": kinds.ExponentialLR(optimizer, 0.8), "interval": "epoch"},
            {"scheduler": plateau, "monitor": "loss_epoch"},
        ]


class ManualModule(Module):
    """It accumulates by itself, for two optimisers."""

    def __init__(self, observe):
        super().__init__(observe)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.observe("batch", self.global_step // 2)
        self.manual_backward(self.loss(batch))
        if (batch_idx + 1) % ACCUMULATED == 0 or self.trainer.is_last_batch:
            for optimizer in self.optimizers():
                optimizer.step()
                optimizer.zero_grad()

    def train_dataloader(self):
        return DataLoader(Words(seed=self.current_epoch), BATCH_SIZE, shuffle=True, num_workers=1)

    def configure_optimizers(self):
        first, *rest = self.parameters()
        return torch.optim.AdamW([first], 0.01), torch.optim.AdamW(rest, 0.01)


def train(rank, guarded=True, fault=None, variant=None, epochs=EPOCHS):
    """The variant "stream" has data with no length, a loader's worker and averaged weights, and stops early.
    The variant "manual" has a `ManualModule`, whose loader is made anew for each epoch."""
    seed_all(rank.number)
    module = (ManualModule if variant == "manual" else Module)(Observer(rank, fault))
    used = [callbacks.ModelCheckpoint("own", every_n_train_steps=2, save_last=True, save_top_k=-1)]
    used.append(callbacks.Timer())  # Its state differs whenever it is asked.
    options = {"max_epochs": epochs, "accumulate_grad_batches": ACCUMULATED}
    loader = DataLoader(Words(), BATCH_SIZE, shuffle=True)
    if variant == "stream":
        loader, options["max_epochs"] = DataLoader(Stream(), BATCH_SIZE, num_workers=1), 2 * EPOCHS
        used.append(callbacks.GradientAccumulationScheduler({0: options.pop("accumulate_grad_batches")}))
        # No evaluation after the first counts as better, so the third one stops the job.
        used += [callbacks.EarlyStopping("held_out", min_delta=100, patience=2), callbacks.WeightAveraging()]
    elif variant == "manual":
        loader, options = None, {"max_epochs": epochs, "reload_dataloaders_every_n_epochs": 1}
        options["val_check_interval"] = 4
    trainer = lightning.Trainer(
        devices=world_size(), callbacks=used + [GuardCallback("guard")] * guarded, **QUIET, **options
    )
    trainer.fit(module, loader, DataLoader(Words(2), BATCH_SIZE), ckpt_path="last")
    trainer.strategy.barrier()
    results = [module.state_dict(), [each.state_dict() for each in trainer.optimizers], module.history]
    rank.note("result", digest=digest([*results, trainer.global_step, sorted(os.listdir("own"))]))


def take_over(rank, guarded=True, fault=None):
    """Goes on from a checkpoint of Lightning's own, inside an epoch."""

    def fit(module, used, ckpt_path=None, **options):
        seed_all(0)
        trainer = lightning.Trainer(accumulate_grad_batches=ACCUMULATED, callbacks=used, **QUIET, **options)
        trainer.fit(module, DataLoader(Words(), BATCH_SIZE, shuffle=True), ckpt_path=ckpt_path)

    if not guarded:
        fit(Module(), [callbacks.ModelCheckpoint("own", "{step}", every_n_train_steps=4)], max_steps=4)
    module, unsaved = Module(Observer(rank, fault)), callbacks.ModelCheckpoint("own", save_top_k=0)
    fit(module, [unsaved] + [GuardCallback("guard")] * guarded, "own/step=4.ckpt", max_epochs=EPOCHS)
    rank.note("result", digest=digest([module.state_dict(), module.history]))


def texts(rank, prefix, fault=None):
    """Its batches have no tensors."""

    class TextModule(Module):
        def loss(self, batch):
            return self.classifier(torch.tensor([[len(each)] * LENGTH for each in batch])).sum()

        def log(self, *arguments, **options):
            super().log(*arguments, batch_size=BATCH_SIZE, **options)

    def fit():
        trainer = lightning.Trainer(max_epochs=1, callbacks=[guard], enable_checkpointing=False, **QUIET)
        loader = DataLoader([prefix * length for length in range(6)], BATCH_SIZE)
        trainer.fit(TextModule(Observer(rank, fault)), loader)

    guard = GuardCallback("guard")
    fit()
    with pytest.raises(StateError, match="has trained to its end"):
        fit()


def save_last(rank, fault=None):
    """The moment "saved" follows each of ModelCheckpoint's writes."""

    class ObservedCheckpoint(callbacks.ModelCheckpoint):
        def on_train_epoch_end(self, trainer, module):
            super().on_train_epoch_end(trainer, module)
            module.observe("saved", trainer.global_step)

    used = [ObservedCheckpoint("own", "{epoch}", save_last=True, save_top_k=-1), GuardCallback("guard")]
    trainer = lightning.Trainer(max_epochs=2, callbacks=used, **QUIET)
    trainer.fit(Module(Observer(rank, fault)), DataLoader(Words(2), BATCH_SIZE))


def example(rank, program):
    names = {"lightning": lightning, "module": Module(), "loader": DataLoader(Words(), BATCH_SIZE)}
    exec(program, names)


def mistakes(rank):
    def fit(*others, loader=None, **options):
        trainer = lightning.Trainer(
            max_epochs=1, callbacks=[GuardCallback("guard"), *others], **QUIET, **options
        )
        trainer.fit(Module(), loader or DataLoader(Words(), BATCH_SIZE))

    with pytest.raises(TypeError, match="save_evry"):
        GuardCallback("guard", save_evry=1)
    fit(fast_dev_run=True)
    assert not os.path.exists("guard"), "a trial would have left a job that has finished"
    with pytest.raises(ArgumentError, match="StochasticWeightAveraging"):
        fit(callbacks.StochasticWeightAveraging(0.1))
    with pytest.raises(ArgumentError, match="reload_dataloaders_every_n_epochs"):
        fit(reload_dataloaders_every_n_epochs=2)
    with pytest.raises(ArgumentError, match="persistent_workers=True"):
        fit(loader=DataLoader(Words(), num_workers=1, persistent_workers=True))

    class OwnStrategy(strategies.Strategy):
        root_device, is_global_zero = torch.device("cpu"), True
        model_to_device = reduce = barrier = broadcast = all_gather = lambda self, value=None, **_: value

    with pytest.raises(ArgumentError, match="OwnStrategy"):
        fit(strategy=OwnStrategy())

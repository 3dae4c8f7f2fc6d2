"""A program that uses Hugging Face's Trainer."""

import os

import pytest
import torch
from digests import digest
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from rankcall import ArgumentError, StateError
from rankcall.torch.transformers import attach_guard

from .common import ACCUMULATED, BATCH_SIZE, EPOCHS, LENGTH, WORDS, Observer, Stream, Words, seed_all


class ObservedTrainer(Trainer):
    def training_step(self, *arguments):
        self.observe("batch", self.state.global_step)
        return super().training_step(*arguments)

    def _save_checkpoint(self, *arguments):
        super()._save_checkpoint(*arguments)
        self.observe("epoch's end", self.state.global_step)


class Decay(TrainerCallback):
    def on_epoch_begin(self, args, state, control, optimizer, **_):
        """A resume inside the epoch must not do this twice."""
        optimizer.param_groups[0]["weight_decay"] += 0.1


def bert():
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    return BertForSequenceClassification(
        BertConfig(vocab_size=WORDS, max_position_embeddings=LENGTH, **sizes)
    )


def arguments(**changes):
    usual = {
        "use_cpu": True,
        "disable_tqdm": True,
        "per_device_train_batch_size": BATCH_SIZE,
        "gradient_accumulation_steps": ACCUMULATED,
        "num_train_epochs": EPOCHS,
        "learning_rate": 0.01,
        "logging_steps": 2,
        "ddp_find_unused_parameters": False,
    }
    return TrainingArguments("output", **usual | changes)


def train(rank, guarded=True, fault=None, variant=None):
    """The variant "stream" has data with no length and a loader's worker, and stops early."""
    seed_all(0)
    if variant == "stream":
        # No evaluation after the first counts as better, so the third one stops the job.
        data, callbacks = Stream(), [EarlyStoppingCallback(2, 100.0)]
        changes = {"max_steps": 20, "dataloader_num_workers": 1, "lr_scheduler_type": "reduce_lr_on_plateau"}
    else:
        data, callbacks, changes = Words(), [Decay()], {"warmup_steps": 2}
    changes |= {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
    trainer = ObservedTrainer(
        bert(),
        arguments(load_best_model_at_end=variant == "stream", metric_for_best_model="loss", **changes),
        train_dataset=data,
        eval_dataset=Words(2),
        callbacks=callbacks,
    )
    trainer.observe = Observer(rank, fault)
    seed_all(rank.number)
    if guarded:
        attach_guard(trainer, "guard")
    output = trainer.train(resume_from_checkpoint=guarded)
    history = [
        {key: value for key, value in entry.items() if "runtime" not in key and "second" not in key}
        for entry in trainer.state.log_history
    ]
    results = [trainer.model.state_dict(), trainer.optimizer.state_dict(), output[:2], history]
    rank.note("result", digest=digest(results))


def take_over(rank, guarded=True, fault=None):
    """Goes on from a checkpoint of the Trainer's own, inside an epoch."""
    seed_all(0)
    words = Words()
    data = [words[index] for index in range(len(words))]
    trainer = ObservedTrainer(bert(), arguments(save_steps=4), train_dataset=data)
    trainer.observe = Observer(rank, fault)
    if guarded:
        attach_guard(trainer, "guard")
    if guarded and not fault:  # As if a failure had left it half written.
        os.remove("output/checkpoint-4/trainer_state.json")
    trainer.train(resume_from_checkpoint=guarded and "output/checkpoint-4")
    rank.note("result", digest=digest([trainer.model.state_dict(), trainer.optimizer.state_dict()]))


def up_to(rank, max_steps, guarded=True):
    """The learning rate does not depend on the limit."""
    seed_all(0)
    changes = {"max_steps": max_steps, "lr_scheduler_type": "constant", "save_strategy": "no"}
    trainer = Trainer(bert(), arguments(**changes), train_dataset=Words())
    if guarded:
        attach_guard(trainer, "guard")
    steps = trainer.train().global_step
    rank.note("result", digest=[steps, digest([trainer.model.state_dict(), torch.rand(1)])])


def evaluate_on_start(rank, fault=None):
    """No evaluation after that of step 2 counts as better, so that of step 6 stops the job."""
    seed_all(0)
    changes = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no"}
    trainer = ObservedTrainer(
        bert(),
        arguments(eval_on_start=True, metric_for_best_model="loss", **changes),
        train_dataset=Words(),
        eval_dataset=Words(1),
        callbacks=[EarlyStoppingCallback(2, 100.0)],
    )
    trainer.observe = Observer(rank, fault)
    attach_guard(trainer, "guard")
    rank.note("result", digest=trainer.train().global_step)
    with pytest.raises(StateError, match="has trained to its end"):
        trainer.train()


def example(rank, program):
    exec(program, {"Trainer": Trainer, "model": bert(), "arguments": arguments(), "dataset": Words()})


def mistakes(rank):
    def trainer(**changes):
        return Trainer(bert(), arguments(**changes), train_dataset=Words())

    for setting in "auto_find_batch_size", "ignore_data_skip", "enable_jit_checkpoint":
        with pytest.raises(ArgumentError, match=setting):
            attach_guard(trainer(**{setting: True}), "guard")
    with pytest.raises(TypeError, match="save_evry"):
        attach_guard(trainer(), "guard", save_evry=1)
    persistent = trainer(dataloader_num_workers=1, dataloader_persistent_workers=True)
    attach_guard(persistent, "guard")
    with pytest.raises(StateError, match="has a Guard already"):
        attach_guard(persistent, "guard")
    with pytest.raises(ArgumentError, match="hyperparameter search"):
        persistent.train(trial={})
    with pytest.raises(ArgumentError, match="persistent_workers=True"):
        persistent.train()

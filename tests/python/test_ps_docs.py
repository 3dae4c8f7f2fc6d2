"""Runs the examples of rankcall.ps: those in its page, and the click-through model."""

import re
import runpy
import types

import pytest

from manual import blocks
from support import ROOT

np = pytest.importorskip("numpy")

EXAMPLE = ROOT / "docs/examples/click_through.py"


@pytest.mark.parametrize("example", blocks("docs/ps-python.md"), ids=["train", "messages"])
def test_page(python, example):
    assert python("-c", example).output() == "".join(re.findall(r"print\(.*  # (.*\n)", example))


def adagrad(values, squares, keys, gradients, rate):
    """Paddle's rule, for keys that are distinct. The sum of the squares starts at 3."""
    values[keys] -= rate * gradients * np.sqrt(3 / (3 + squares[keys]))[:, None]
    squares[keys] += (gradients**2).mean(axis=1)


def train_alone(job, with_embeddings=True):
    """The held-out AUC of the example's model, trained on the example's data without rankcall."""
    dense_table, sparse_table, _ = job.TABLES
    count, rate, start = job.USERS + job.ITEMS, sparse_table.learning_rate, sparse_table.initial_range
    dense, weights, embeddings = np.zeros(job.CONTEXT), np.zeros((count, 1)), np.zeros((count, job.WIDTH))
    weight_squares, embedding_squares = np.zeros((2, count))
    if with_embeddings:  # Zeros have no gradient, and stay.
        embeddings += np.random.default_rng(7).uniform(-start, start, embeddings.shape)

    def logits(batch):
        user, item = batch.keys.T
        match = np.einsum("ij,ij->i", embeddings[user], embeddings[item])
        return weights[user, 0] + weights[item, 0] + match + batch.context @ dense

    for step in (*job.FIRST_STEPS, *job.LATER_STEPS):
        batch = job.generate(step)
        errors = 1 / (1 + np.exp(-logits(batch))) - batch.clicks
        dense -= dense_table.learning_rate * (batch.context * errors[:, None]).mean(axis=0)
        keys, errors = batch.keys.T.ravel(), np.tile(errors, 2)[:, None]
        gradients = errors * embeddings[batch.keys.T[::-1].ravel()]
        left = np.arange(len(keys))
        while len(left):  # A repeated key is applied in turn.
            distinct, first = np.unique(keys[left], return_index=True)
            adagrad(weights, weight_squares, distinct, errors[left[first]], rate)
            adagrad(embeddings, embedding_squares, distinct, gradients[left[first]], rate)
            left = np.delete(left, first)
    batch = job.held_out()
    return job.auc(logits(batch), batch.clicks)


def test_click_through(python):
    process, job = python(EXAMPLE), types.SimpleNamespace(**runpy.run_path(EXAMPLE))
    assert job.auc(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True])) == 0.75
    alone, without_embeddings = train_alone(job), train_alone(job, with_embeddings=False)
    saved, restarted, final = map(float, re.findall(r"AUC (\S+)", process.output()))
    assert 0.6 < saved == restarted < final
    assert final == pytest.approx(alone, abs=0.01)
    assert final > max(0.8, without_embeddings + 0.15)

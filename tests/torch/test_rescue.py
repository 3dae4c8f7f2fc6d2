"""The controller's decisions, without processes or a clock."""

import random
from types import SimpleNamespace

import pytest

from rankcall import Event
from rankcall.torch import _controller
from rankcall.torch._rescue import (
    MAX_FAILED_WRITES,
    ONLY_WRITER_TIMEOUT,
    SILENCE_TIMEOUT,
    Condition,
    Order,
    Outcome,
    RankStatus,
    Rescue,
)

UPDATING, TORN, HOLDING, WRITING, SAVED, FAILED = Condition
WAIT = Order("cause")
LOST, SILENT = "lost", "silent"


def heard(*answers):
    """A rescue after its first round, in which each rank gave one of these."""
    rescue = Rescue("cause", list(range(len(answers))), 0)
    for rank, answer in enumerate(answers):
        if answer == LOST:
            rescue.mark_lost(rank)
        elif answer != SILENT:
            rescue.record(rank, RankStatus(*answer), 0)
    return rescue


@pytest.mark.parametrize(
    "answers, writer",
    [
        ([LOST, (HOLDING, 7), (HOLDING, 7)], 1),
        ([(HOLDING, 7), (HOLDING, 8), LOST], 1),
        ([(TORN, 8), (HOLDING, 7)], 1),
        ([(FAILED, 8), (HOLDING, 7)], 1),
        ([(SAVED, 7), (HOLDING, 8)], 1),
        ([(HOLDING, 7), (HOLDING, 7)], 0),
    ],
)
def test_the_lowest_rank_with_the_newest_whole_step_writes(answers, writer):
    assert heard(*answers).decide(0) == Order("cause", writer)


@pytest.mark.parametrize("unsettled", [SILENT, (UPDATING, 7), (WRITING, 7)])
def test_every_survivor_is_heard_first_but_not_for_ever(unsettled):
    rescue = heard((HOLDING, 7), unsettled)
    rescue.record(0, RankStatus(HOLDING, 7), SILENCE_TIMEOUT - 1)
    assert rescue.decide(SILENCE_TIMEOUT - 0.1) == WAIT
    assert rescue.decide(SILENCE_TIMEOUT).writer == 0


def test_an_update_that_hangs_gains_no_time_by_answering():
    rescue = heard((HOLDING, 7), (UPDATING, 7))
    rescue.record(0, RankStatus(HOLDING, 7), SILENCE_TIMEOUT)
    rescue.record(1, RankStatus(UPDATING, 7), SILENCE_TIMEOUT)
    assert rescue.decide(SILENCE_TIMEOUT).writer == 0


def test_a_writer_that_answers_has_all_the_time_it_needs():
    rescue = heard((WRITING, 7), (HOLDING, 7))
    rescue.record(0, RankStatus(WRITING, 7), 500)
    rescue.record(1, RankStatus(HOLDING, 7), 500)
    assert rescue.decide(500) == WAIT


def test_the_only_rank_that_could_write_is_awaited_longer():
    rescue = heard(LOST, (UPDATING, 7))
    assert rescue.decide(ONLY_WRITER_TIMEOUT - 0.1) == WAIT
    assert rescue.decide(ONLY_WRITER_TIMEOUT).outcome.step is None


def test_a_dead_writer_is_replaced_even_by_a_rank_that_is_behind():
    rescue = heard((WRITING, 8), (HOLDING, 7))
    rescue.mark_lost(0)
    assert rescue.decide(0).writer == 1


def test_a_save_outlives_its_writer():
    rescue = heard((SAVED, 7), (HOLDING, 7))
    rescue.mark_lost(0)
    assert rescue.decide(0) == Order("cause", outcome=Outcome(7, "rank 0 saved step 7; lost ranks: 0"))


def test_storage_that_fails_for_several_ranks_is_given_up():
    failures = [(FAILED, 7, "disk full")] * MAX_FAILED_WRITES
    assert heard(*failures[1:], (HOLDING, 7)).decide(0).writer is not None
    outcome = heard(*failures, (HOLDING, 7)).decide(0).outcome
    assert outcome.step is None and "rank 2: disk full" in outcome.text


@pytest.mark.parametrize("answers", [[LOST, LOST], [LOST, (TORN, 7)], [LOST, (HOLDING, 0)]])
def test_with_nothing_to_save_it_ends_at_once(answers):
    outcome = heard(*answers).decide(0).outcome
    assert outcome.step is None and "no survivor holds a complete step" in outcome.text


def test_two_controllers_and_random_deaths_lose_no_survivors_step():
    """Each order reaches each rank at a moment of its own, and either controller may die."""
    for seed in range(2000):
        chance = random.Random(seed)
        ranks = {
            rank: RankStatus(chance.choice([HOLDING, UPDATING]), chance.choice([7, 8])) for rank in range(4)
        }
        rescues = [Rescue("cause", list(ranks), 0) for _ in range(2)]
        rounds, files, deaths, writes = [[], []], set(), 0, 0
        for _ in range(10_000):
            rank, controller, happening = chance.randrange(4), chance.randrange(len(rescues)), chance.random()
            condition, step, _ = ranks.get(rank, RankStatus(TORN, 0))
            if happening < 0.03 and rank in ranks and len(ranks) > 1:
                del ranks[rank]
                deaths += 1
            elif happening < 0.04:
                del rescues[1:]
            elif happening < 0.4 and condition is UPDATING:
                ranks[rank] = RankStatus(HOLDING, step + 1)
            elif happening < 0.4 and condition is WRITING:
                ranks[rank] = RankStatus(SAVED, step)
                files.add(step)
            elif not rounds[controller]:
                if (order := rescues[controller].decide(0)).outcome:
                    break
                rounds[controller] = [(to, order) for to in chance.sample(range(4), 4)]
            elif (delivery := rounds[controller].pop())[0] not in ranks:
                rescues[controller].mark_lost(delivery[0])
            else:
                to, order = delivery
                if order.writer == to and ranks[to].condition is HOLDING:
                    ranks[to] = RankStatus(WRITING, ranks[to].step)
                    writes += 1
                rescues[controller].record(to, ranks[to], 0)
        assert order.outcome and order.outcome.step in files, f"seed {seed}"
        assert order.outcome.step >= max(status.step for status in ranks.values()), f"seed {seed}"
        assert writes <= 1 + deaths, f"seed {seed}"


def test_the_last_order_is_sent_again_to_the_ranks_that_did_not_take_it(monkeypatch):
    monkeypatch.setattr(Rescue, "decide", lambda self, now: Order("cause", outcome=Outcome(1, "saved")))
    silent, called = [[1, 2], [2], []], []

    def call(name, payload, ranks, timeout):
        called.append(ranks)
        return SimpleNamespace(ranks={"silent": silent.pop(0)}.get)

    _controller.rescue(SimpleNamespace(world_size=3, call=call), Event("fault", 0, "cause", 0, (), 0))
    assert called == [[0, 1, 2], [1, 2], [2]]

"""Every way to lay a model out ends bit for bit as a run that nothing has interrupted."""

import random
import time

import pytest
import training

STEPS = 16
LAYOUTS = {
    "ddp": 3,
    "static_ddp": 3,
    "fsdp": 3,
    "hsdp": 4,
    "zero": 3,
    "tensor_parallel": 2,
    "pipeline": 2,
    "experts": 3,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_kills_at_random_moments_change_nothing(layout, launch, tmp_path, pytestconfig):
    chance, world_size = random.Random(f"{pytestconfig.getoption('seed')} {layout}"), LAYOUTS[layout]

    def start(directory, **options):
        return launch(world_size, training.train, tmp_path / directory, layout, STEPS, **options)

    expected = start("clean").results()
    complete = 0
    for victims, step in ([chance.randrange(world_size)], chance.randint(3, 6)), ([], chance.randint(9, 12)):
        job = start("struck", hold_at=step + 2)
        job.await_step(step)
        time.sleep(chance.uniform(0, 0.03))
        job.kill(*victims)
        job.wait()
        assert complete - 1 <= job.resumed_at <= complete
        complete = job.last_complete
        if victims:
            assert list((tmp_path / "struck").glob("step-*")), "the survivors have saved before they ended"
    job = start("struck")
    assert job.results() == expected
    assert complete - 1 <= job.resumed_at <= complete

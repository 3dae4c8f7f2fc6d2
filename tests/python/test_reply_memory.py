import json

import pytest

from support import ROOT


@pytest.mark.parametrize("caller", ["python", "c-read", "c-take"])
@pytest.mark.parametrize(("ranks", "size"), [(32, 2 << 20), (8, 8 << 20)])
def test_replies_take_at_most_twice_their_size_and_are_not_kept(python, caller, ranks, size):
    actions = 3
    growth = json.loads(python(ROOT / "tests/bench/reply_memory.py", caller, ranks, size, actions).output())
    assert 0.9 <= growth["peak"] <= 2
    if caller != "python":  # Python's malloc decides for itself when to return freed memory.
        assert growth["kept"] <= 0.5

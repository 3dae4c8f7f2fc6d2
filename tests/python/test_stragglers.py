"""Naming a straggler through `set_progress`, by the example of docs/stragglers.md."""

import re
import socket

from manual import blocks


def test_the_example_names_its_slow_rank_with_the_host(python):
    (example,) = blocks("docs/stragglers.md")
    (shown,) = blocks("docs/stragglers.md", "text")
    expected = re.escape(shown).replace("node7", re.escape(socket.gethostname())).replace("50%", r"[3-6]\d%")
    assert re.fullmatch(expected, python("-c", example).output())

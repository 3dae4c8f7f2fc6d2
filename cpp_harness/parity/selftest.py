"""Tests the player and check.py themselves: a wrong trace, a hung step or a bad file must not pass.

selftest.py [EMULATOR [OPTION...]] PLAYER
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import check

PLAYER = sys.argv[1:]
PROCESS = {"process": 12, "sn": 1, "wait": False, "info": []}


class ToolsTest(unittest.TestCase):
    def write(self, text: str) -> Path:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        path = Path(directory.name, "scenario.json")
        path.write_text(text, encoding="utf-8")
        return path

    def problems(self, **scenario: object) -> list[str]:
        return check.check(self.write(json.dumps(scenario)), PLAYER)

    def test_a_wrong_value_is_named(self) -> None:
        problems = self.problems(steps=[{"init": 4}], expect=[{"ret": 1}])
        self.assertEqual(problems, ["steps[0].ret: got 0, want 1"])

    def test_a_missing_step_fails(self) -> None:
        problems = self.problems(steps=[{"init": 4}], expect=[{"ret": 0}, {}])
        self.assertEqual(problems, ["the trace has 1 steps, want 2"])

    def test_seconds_count_only_when_timed(self) -> None:
        steps = [{"init": 4}, PROCESS]
        expect = [{"ret": 0}, {"ret": 0, "info": [], "secs": 100}]
        self.assertEqual(self.problems(steps=steps, expect=expect), [])
        self.assertIn("steps[1].secs", self.problems(steps=steps, expect=expect, timed=True)[0])

    def test_a_step_that_outlasts_the_cap_hangs(self) -> None:
        silent = {"process": 0, "sn": 1, "info": [{"type": 6, "ranks": [0]}], "script": {"*": [[]]}}
        path = self.write(json.dumps({"cap": 1, "steps": [{"init": 1}, silent, PROCESS]}))
        run = subprocess.run([*PLAYER, str(path)], capture_output=True, text=True, check=False)
        self.assertEqual(run.returncode, 1)
        # On a slow machine even the first step may outlast the cap.
        self.assertIn([step["ret"] for step in json.loads(run.stdout)], ([0, "hang"], ["hang"]))

    def test_a_bad_file_is_refused_with_the_place_of_the_fault(self) -> None:
        complaints = {
            "{": "parse error",
            "[]": "the scenario must be an object",
            "{}": 'lacks "steps"',
            '{"steps": [{"init": "4"}]}': "steps[0].init must be an integer",
            '{"steps": [{"init": 4, "lsit": true}]}': 'unknown key "lsit"',
            '{"steps": [{"reply": 0}]}': "needs type, rank and sn",
            json.dumps(
                {"steps": [{**PROCESS, "sn": 65536}]}
            ): "steps[0].sn must be an integer from 0 to 65535",
            json.dumps({"steps": [{**PROCESS, "script": {"0": []}}]}): "needs at least one attempt",
            json.dumps({"steps": [{**PROCESS, "script": {"x": ["refuse"]}}]}): "not a rank",
        }
        for text, complaint in complaints.items():
            with self.subTest(text):
                command = [*PLAYER, str(self.write(text))]
                run = subprocess.run(command, capture_output=True, text=True, check=False)
                self.assertEqual((run.returncode, run.stdout), (2, ""))
                self.assertIn(complaint, run.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])

"""Python environments outside the checkout."""

import os
import platform
import subprocess

# Without what make passes down, and without a way to the checkout's package, library or command.
UNWANTED = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL", "LD_LIBRARY_PATH", "PYTHONPATH"}
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in UNWANTED and not name.startswith("RANKCALL_")
}
PLAIN = f"linux_{platform.machine()}"
PORTABLE = f"manylinux*_{platform.machine()}"


class Environment:
    def __init__(self, python, directory, *options):
        self.directory = directory
        self.python, self.command = directory / "venv/bin/python", directory / "venv/bin/rankcall"
        self.run(python, "-m", "venv", *options, "venv")

    def run(self, *command, **variables):
        environment = {**ENVIRONMENT, **variables}
        done = subprocess.run(
            command, cwd=self.directory, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def module(self, *arguments, **variables):
        return self.run(self.python, "-m", *arguments, **variables)

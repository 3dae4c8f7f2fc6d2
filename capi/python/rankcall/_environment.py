"""What launchers tell a process through its environment."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re

from ._errors import ArgumentError

DEFAULT_PORT = 29600

# Each framework's rank, and a variable that shows that a launcher of single processes has set it. Without the
# second, the first may number machines: Kubeflow's PyTorchJob, for example, gives each pod a RANK.
_FRAMEWORKS = {"RANK": "LOCAL_RANK", "PADDLE_TRAINER_ID": "PADDLE_RANK_IN_NODE"}
_MPI = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK")
_SCHEDULERS = ("SLURM_PROCID", "JOB_COMPLETION_INDEX")
RANK_VARIABLES = (*_FRAMEWORKS, *_MPI, *_SCHEDULERS)

# With --mpi, srun copies SLURM_PROCID to these. MPI's launchers start their daemons with srun, so the copies
# also reach processes that Slurm did not number.
_COPIED_BY_SRUN = ("PMI_RANK", "PMIX_RANK")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _whole_number(name: str) -> int:
    try:
        return int(_variable(name))
    except ValueError:
        raise ArgumentError(f"{name} must be a whole number, not {_variable(name)!r}") from None


def _innermost_rank_variables() -> list[str]:
    """Returns the variables that the innermost launcher may have set.

    A process inherits the variables of every launcher above it. A framework's launcher runs under MPI's,
    MPI's under Slurm, and any of them in a Kubernetes pod, but not the other way round.
    """
    copies = [name for name in _COPIED_BY_SRUN if _variable(name) == _variable("SLURM_PROCID")]
    levels = (
        [name for name, local_rank in _FRAMEWORKS.items() if _variable(local_rank)],
        [name for name in (*_FRAMEWORKS, *_MPI) if name not in copies],
        *([name] for name in _SCHEDULERS),
    )
    for level in levels:
        if names := [name for name in level if _variable(name)]:
            return names
    raise ArgumentError(f"no launcher gave this process a rank: none of {', '.join(RANK_VARIABLES)} is set")


def rank() -> int:
    ranks = {name: _whole_number(name) for name in _innermost_rank_variables()}
    if len(set(ranks.values())) > 1:
        found = " and ".join(f"{name}={number}" for name, number in ranks.items())
        raise ArgumentError(
            f"the rank is ambiguous, with {found}: unset what does not number this process, "
            "or pass the rank to Worker"
        )
    return next(iter(ranks.values()))


def master_host() -> str:
    """Returns the host in MASTER_ADDR, without brackets. A port there is the framework's, and is dropped."""
    value = _variable("MASTER_ADDR")
    if match := re.fullmatch(r"([\w.-]+)(:\d+)?", value):
        return match[1]
    bracketed = re.fullmatch(r"\[(.*)\](:\d+)?", value)
    host = bracketed[1] if bracketed else value
    with contextlib.suppress(ValueError):
        ipaddress.IPv6Address(host)
        return host
    raise ArgumentError(f"MASTER_ADDR must be HOST, HOST:PORT or [IPV6]:PORT, not {value!r}")


def controller() -> str:
    if address := _variable("RANKCALL_CONNECT"):
        return address
    if not _variable("MASTER_ADDR"):
        raise ArgumentError("neither RANKCALL_CONNECT nor MASTER_ADDR is set")
    host = master_host()
    return f"[{host}]:{DEFAULT_PORT}" if ":" in host else f"{host}:{DEFAULT_PORT}"

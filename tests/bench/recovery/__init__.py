"""How long a job takes to recover from a rank's failure, and what being ready for one costs in each step.

    __main__.py     the cases
    job.py          starts a job, lets it take turns, and fails one of its ranks
    link.py         what the benchmark and a job's ranks tell each other
    processes.py    leaves no process behind
    gpt.py          the model, and a step of its training

Each of these is the script of a job:

    guarded.py      ours
    restarted.py    torchrun's own restarts, from a distributed checkpoint
    replicated.py   torchft, with warm spares
    overhead.py     steps with a snapshot and without, by turns
"""

"""Start, watch and diagnose ranks. The folders follow the process that the code runs in.

In the caller's process, with the standard library alone:

- `launcher.py` runs one world, as `spec.py` describes it, and returns an `outcome.py`. Start here.
- Before that, `choice.py` picks the backend and `membership.py` connects to the other nodes.
  `variables.py` and `sharing.py` make each rank's environment, and `job.py` reads a matrix job's.
- `supervisor.py` follows that world. It reads this machine's ranks through `local.py`, and other
  machines through `nodes/`. `diagnosis/` turns their reports into a culprit and a message.
- `attach/` does the same for ranks that someone else's launcher starts.

In other processes, which may run another Python:

- `fork/` is the server that imports torch once and forks the ranks, and our handle on it.
- `inside/` is what those forks run: a rank, the probe of the machine, or the store.
- `watch/` runs inside each rank, whoever started it, and reports its calls.

Both sides use `link.py` for messages, and `processes.py` for what the operating system knows.
"""

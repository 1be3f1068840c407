"""Watch ranks that someone else's launcher starts: torchrun, `mp.spawn`, a test harness.

Start with `watcher.py`. It listens on a Unix socket, and `startup/` makes every Python below the
command connect to it on importing torch.distributed. At each `init_process_group` the process
then joins a world, which a thread supervises as it would supervise ranks of our own.

- In the user's processes: `agent.py` connects and joins, `init_call.py` works out which world is
  meant, and `exits.py` reports how processes end, since we are not their parent.
- In ours: `watcher.py` keeps the list of `process.py`'s processes and sorts them into worlds.
  `world.py` supervises one world, `members.py` reads its ranks, and `nodes.py` finds the watchers
  of its other machines.
"""

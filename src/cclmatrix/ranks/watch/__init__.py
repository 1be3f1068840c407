"""Runs inside each rank, and tells the supervisor what the rank calls and where it waits.

Start at `rank_watch.py`. `hooks.py` puts the wrappers of `collectives.py` and `life_cycle.py` into
torch, and they write each call through `recorder.py` to the shared `journal.py`. A thread,
`monitor.py`, adds what no wrapper sees: calls from C++, and calls that are queued on a GPU.

- What a call is: `calls.py`, `arguments.py`, `groups.py`, and `sites.py` for the user's line.
- What the monitor reads: `flight.py` (the Flight Recorder), `device.py` and `graphs.py` (the GPU),
  `activity.py` and `threads.py` (the process).
- Errors: `failures.py` describes one, `suites.py` finds those that a test runner catches, and
  `aborts.py` reports before C++ aborts. The watch's own errors go to `blind_spots.py`.
- `torch_api.py` lists every private name of torch that we use.
- `shake.py` and `slow_store.py` add the delays of `--shake`.

Channels, positions and lanes
-----------------------------
Ranks do not tell each other what they call, so each works out alone a key that its peers will
work out too. The supervisor then matches calls by that key.

- A *channel* is a stream of calls that its members must make in the same order: the collectives
  of one group on one backend, or the messages from one rank to another with one tag.
- A *position* is a call's number in its channel, from 1. It is the `#41` in a diagnosis.
- A *lane* (`lanes.py`) is one rank's counter for one channel. For collectives it reads the
  backend's own sequence number, so calls from C++ count too. For messages we count ourselves.

For example, three ranks run this, and rank 2 skips the last line:

    program                      channel            position
    dist.all_reduce(x)           default group      1
    loss.backward()  # DDP       default group      2   no wrapper sees it, but the backend counts
    rank 0 sends to rank 1       messages 0 -> 1    1   rank 2 has no lane for this channel
    dist.barrier()               default group      3

Ranks 0 and 1 wait at position 3 of the default group, where rank 2 has reached only 2: rank 2 did
not reach barrier #3. Had it called `broadcast` there, one position would hold two different calls,
which is a mismatch.
"""

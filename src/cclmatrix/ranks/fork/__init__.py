"""The fork server, which imports torch once so that each rank starts in milliseconds.

`client.py` runs in the supervisor and starts `server.py`, whose forks begin in `child.py`.
`forked_ranks.py` starts one world's ranks through it, and shows their output. `start_method.py`
finds the scripts that need a new interpreter instead of a fork.
"""

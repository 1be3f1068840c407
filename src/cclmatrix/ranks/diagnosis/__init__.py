"""From what the ranks report, find where a fault began, and put that into words.

`state.py` replays each rank's reports, and `matching.py` pairs up their calls. From that state,
`mismatch.py` votes on calls that disagree, and `blame.py` follows who waits for whom. Either gives
a `verdict.py`, which `explain.py` writes out with the phrases in `wording.py`.
The overview of `ranks.watch` explains channels and positions.
"""

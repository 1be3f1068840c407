"""From what the ranks report, find where a fault began, and put that into words.

`state.py` replays the reports into a `rank_state.py` each, and `matching.py` pairs up calls. Then
`mismatch.py` votes on calls that disagree, and `blame.py` follows who waits for whom. Either gives
a `verdict.py`. `causes.py` looks for what led to it, and `explain.py` writes it out with the
phrases in `wording.py`. The overview of `ranks.watch` explains channels and positions.
"""

"""Find permission and GPU faults in any GitHub workflow, before it is pushed.

Start with `engine`, which runs each rule in `rules/` on each file. `rule` says what a rule is given
and what it reports, `formats` prints findings, and `fix` edits workflows.
"""

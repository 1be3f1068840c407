"""The `init` command.

`files.py` writes the starter matrix, and `origin.py` finds the requirement for its `tool` key.
"""

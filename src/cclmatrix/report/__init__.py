"""Output formats that every command shares.

`console.py` prints, and knows GitHub's annotations and step summary. `escape.py` keeps users' text
from being read as syntax, and `junit.py` writes JUnit XML.
"""

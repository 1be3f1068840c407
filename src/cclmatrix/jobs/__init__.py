"""Run a `Job`: the same code on a CI runner and on a laptop."""

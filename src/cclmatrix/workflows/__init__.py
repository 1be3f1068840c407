"""A `Plan` to workflow text, and that text to files or to a diff."""

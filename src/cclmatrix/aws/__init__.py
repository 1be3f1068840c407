"""AWS trust policies."""

"""Runs inside each rank, and tells the supervisor what the rank calls and where it waits."""

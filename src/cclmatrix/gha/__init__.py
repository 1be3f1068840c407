"""Reading a GitHub workflow."""

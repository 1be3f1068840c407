"""What `init` gives a new project."""

"""What a run reads and leaves on disk."""

"""What a job needs, what it is granted, and what an event allows."""

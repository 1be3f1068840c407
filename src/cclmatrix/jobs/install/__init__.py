"""Give a job its Python, its torch and the wheels that it needs."""

"""What people and machines read: the terminal, JSON, JUnit and GitHub's step summary."""

"""From what the ranks report, find where a fault began, and put that into words."""

"""Find permission and GPU faults in any GitHub workflow, before it is pushed."""

"""YAML with positions, to a validated model, to a `Plan`."""

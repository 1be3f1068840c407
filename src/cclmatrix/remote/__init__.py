"""Everything that crosses the network: GitHub's API and wheel indexes."""

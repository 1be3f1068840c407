"""`World` and `safe_teardown` under their first public name."""

from cclmatrix.ranks.inside.world import World, safe_teardown

__all__ = ["World", "safe_teardown"]

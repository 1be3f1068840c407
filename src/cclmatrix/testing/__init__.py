"""The parts of the pytest plugin.

The pytest process (`runner`) starts a world for each marked test. Each rank (`rank`) runs that one
test in a pytest session of its own, and sends back its reports, which `reports` merges.

Inside a job, every pytest run also gets `shards` and `outcome_log`, with or without the marker.
"""

"""AWS trust policies for the jobs that assume a role through OIDC.

Start with `policies.py`. `subjects.py` works out which `sub` claims each job can present,
`identity.py` finds the repository's name and ids, and `trust.py` writes the policy.
"""

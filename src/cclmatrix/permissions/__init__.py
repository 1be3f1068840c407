"""Which token scopes a job needs. The generator grants them, and the linter checks them.

Start with `walk`, which follows jobs into called workflows, and `steps`, which follows steps into
actions and scripts. Both return the records in `needs`. A need comes from `table.yaml` (read by
`settings`, applied by `table`) or from a script's text (`scripts` for the OIDC token, `writes` for
the other scopes). `credentials` tells whose token a step has, and `access` derives the grants.
"""

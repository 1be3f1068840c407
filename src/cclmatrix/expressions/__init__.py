"""GitHub's expression language, evaluated before a run, when many values are not known yet.

`syntax` parses, `values` holds the values, `functions` has the operators and functions, and
`evaluate` joins them. Start with `evaluate.holds`.

Beside GitHub's own values there are three more:

- `Unknown` is any value. It may have a known prefix, such as `refs/tags/v`.
- `OneOf` is one of a few values. An operator is applied to each of them in turn.
- `Partial` is an object of which only some keys are known.

So a condition is True, False or `OneOf(True, False)`. In the last case its `Uncertainty` says why,
and the caller decides what that means. Take this condition, on a push of a tag that matches `v*`:

    github.event_name == 'schedule' || (startsWith(github.ref, 'refs/tags/') && vars.PUBLISH)

1. `github.event_name` is known to be 'push', so the left side is False.
2. `github.ref` is `Unknown(prefix='refs/tags/v')`. The prefix is enough: `startsWith` is True.
3. The context has no `vars`, so `vars.PUBLISH` is `Unknown(Uncertainty.STATE)`.

The result is `OneOf(True, False)` with `Uncertainty.STATE`: the job may run, so the linter checks
its grants. On a pull request step 2 gives False, and the job is known to be skipped.
"""

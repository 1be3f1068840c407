"""Whose token a step writes with. Only the job's own token depends on `permissions`.

Some steps take no token themselves: `git push` uses the one that the checkout saved, and
`docker push` the one that `docker login` saved. A login is traced through callees like a need, and
`after_logins` matches the two once the whole job has been walked.
"""

from __future__ import annotations

from dataclasses import replace

from cclmatrix.errors import Place
from cclmatrix.expressions.values import Uncertainty, Unknown, Value, either, options_of
from cclmatrix.permissions.needs import Hop, Necessity, Need, Needs

GIT = "git"
GITHUB_REGISTRY = "ghcr.io"
# Not scopes. Their level is the service that the step signs in to.
_LOGIN = "login with the job's token"
_OTHER_LOGIN = "login with other credentials"


def is_job_token(token: Value) -> Value:
    """True, False, or either. `secrets.PAT || github.token` is either."""
    verdicts = {_is_job_token(option) for option in options_of(token)}
    return verdicts.pop() if len(verdicts) == 1 else either(Uncertainty.HIDDEN)


def _is_job_token(token: Value) -> Value:
    if not isinstance(token, Unknown):
        return False
    if token.name.lower() in ("github.token", "secrets.github_token"):
        return True
    return either(Uncertainty.ANY) if token.uncertainty is Uncertainty.ANY else False


def login(service: str, own_token: Value, place: Place, necessity: Necessity) -> Need:
    return Need(
        scope=_OTHER_LOGIN if own_token is False else _LOGIN,
        level=service,
        chain=(Hop(place=place, text=f"signs in to {service}"),),
        necessity=necessity if isinstance(own_token, bool) else min(necessity, Necessity.POSSIBLE),
    )


def after_logins(needs: Needs) -> Needs:
    """A whole job's needs. One that rests on a login is as certain as that login is."""
    logins: dict[tuple[str, str], Necessity] = {}
    for need in needs.found:
        if need.scope in (_LOGIN, _OTHER_LOGIN):
            key = (need.scope, need.level)
            logins[key] = max(need.necessity, logins.get(key, Necessity.OPTIONAL))
    found = []
    for need in needs.found:
        if need.login is None and need.scope not in (_LOGIN, _OTHER_LOGIN):
            found.append(need)
        elif need.login and (_LOGIN, need.login) in logins:
            necessity = min(need.necessity, logins[_LOGIN, need.login])
            if (_OTHER_LOGIN, need.login) in logins:  # we cannot tell which one it uses
                necessity = Necessity.OPTIONAL
            found.append(replace(need, login=None, necessity=necessity))
    return needs if tuple(found) == needs.found else Needs(tuple(found), needs.complete)

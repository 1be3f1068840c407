"""`cclmatrix doctor`"""

from __future__ import annotations

import click


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")
@click.option(
    "--oidc",
    is_flag=True,
    help="Inside a GitHub job: request its OIDC token and show the claims, never the token.",
)
@click.option(
    "--audience", default="sts.amazonaws.com", show_default=True, help="The audience for --oidc."
)
def command(as_json: bool, oidc: bool, audience: str) -> None:
    """Show what this machine has, and which jobs it can run.

    That is its GPUs and their drivers, its Pythons, container engine and shared memory. Within a
    project it also says, for each job that cannot run, what is lacking. It installs nothing.
    """
    if oidc:
        from cclmatrix.remote.oidc import show_oidc_claims

        show_oidc_claims(audience, as_json=as_json)
        return

    from cclmatrix.jobs.host.doctor import run_doctor

    run_doctor(as_json=as_json)

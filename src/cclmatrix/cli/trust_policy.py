"""`cclmatrix trust-policy`."""

from __future__ import annotations

import click


@click.command("trust-policy", short_help="Print the narrowest AWS trust policy for a role.")
@click.option("--role", metavar="ROLE", help="Only this role: its ARN, or its name.")
@click.option("--repository", metavar="OWNER/NAME", help="Default: the remote `origin`.")
@click.option("--owner-id", type=click.IntRange(1), metavar="N", help="The owner's id on GitHub.")
@click.option("--repository-id", type=click.IntRange(1), metavar="N", help="The repository's id.")
@click.option("--default-branch", metavar="NAME", help="Default: that of `origin`, else main.")
@click.option(
    "--account", metavar="ID", help="The AWS account, for a role that is kept in a secret."
)
@click.option("--online", is_flag=True, help="Ask GitHub for the ids and for called workflows.")
@click.option("--json", "as_json", is_flag=True, help="Print every role with its jobs and policy.")
def command(
    role: str | None,
    repository: str | None,
    owner_id: int | None,
    repository_id: int | None,
    default_branch: str | None,
    account: str | None,
    online: bool,
    as_json: bool,
) -> None:
    """Print the narrowest AWS trust policy for the jobs that assume a role.

    It follows from the triggers, conditions and environments in .github/workflows, generated or
    not, and admits both forms of `sub`: by name and by id. Only policies go to standard output.

    \b
      cclmatrix trust-policy --online --role ci-cache > trust.json
      aws iam update-assume-role-policy --role-name ci-cache --policy-document file://trust.json
    """
    from cclmatrix.aws.policies import find_policies, print_policies

    policies = find_policies(
        role=role,
        repository=repository,
        owner_id=owner_id,
        repository_id=repository_id,
        default_branch=default_branch,
        account=account,
        online=online,
    )
    print_policies(policies, as_json=as_json)

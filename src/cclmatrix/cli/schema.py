"""`cclmatrix schema`"""

from __future__ import annotations

import click

from cclmatrix.report import console


@click.command("schema")
@click.argument("kind", type=click.Choice(["project", "workflow"], case_sensitive=False))
def command(kind: str) -> None:
    """Print the JSON Schema of a matrix file, for editors.

    `project` is matrix/project.yaml, and `workflow` is every other file there. `init` saves both;
    after upgrading cclmatrix, refresh them:

    \b
      cclmatrix schema workflow > matrix/schema/workflow.json
    """
    from cclmatrix.matrix.schema import schema_text

    console.say(schema_text(kind).rstrip())

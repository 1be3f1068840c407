- id: cclmatrix-lint
  name: cclmatrix lint
  description: Find OIDC, permission and GPU faults in GitHub workflows.
  entry: cclmatrix lint
  language: python
  # A change to an action or a called workflow can break any caller, so all are linted.
  files: (^\.github/|(^|/)action\.ya?ml$)
  pass_filenames: false

- id: cclmatrix-generate-check
  name: cclmatrix generate --check
  description: Fail when the generated workflows are out of date with the matrix.
  entry: cclmatrix generate --check
  language: python
  files: ^(matrix|\.github)/
  pass_filenames: false

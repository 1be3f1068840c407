tool: ../..  # this checkout; in your repository, `cclmatrix init` fills it in
runners:
  cpu: {labels: ubuntu-24.04}

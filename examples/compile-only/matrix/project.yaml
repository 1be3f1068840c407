tool: ../..  # this checkout; in your repository, `cclmatrix init` fills it in
runners:
  hosted: {labels: ubuntu-24.04}
  rocm-image: {labels: ubuntu-24.04, container: "rocm/dev-ubuntu-24.04:{rocm}-complete"}

# yaml-language-server: $schema=schema/project.json
# What every workflow shares. Each other file here, NAME.yaml, becomes .github/workflows/NAME.yml.

# How a runner installs cclmatrix: any pip requirement.
tool: $tool

runners:
  cpu: {labels: ubuntu-24.04}
  # Give these the labels and GPU counts of your own machines.
  nvidia:
    labels: [self-hosted, cuda]
    gpus: 2
    container: "nvidia/cuda:{cuda}.0-devel-ubuntu24.04"
  amd:
    labels: [self-hosted, rocm]
    gpus: 2
    container: "rocm/dev-ubuntu-22.04:{rocm}.0-full"

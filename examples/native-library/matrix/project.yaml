tool: ../..  # this checkout; in your repository, `cclmatrix init` fills it in
runners:
  cpu: {executor: test-infra-v2, labels: linux.12xlarge}
  a10g: {executor: test-infra-v2, labels: linux.g5.12xlarge.nvidia.gpu, gpus: 4}
  mi350: {executor: test-infra-v2, labels: amd-mi350-runner, gpus: 8}
defaults:
  checkout: {submodules: recursive}
  prepare: source ci/activate-conda.sh

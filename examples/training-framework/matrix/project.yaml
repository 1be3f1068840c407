tool: ../..  # this checkout; in your repository, `cclmatrix init` fills it in
runners:
  # Each image's tag is the git tree hash of the folder that it is built from.
  h100:
    executor: test-infra-v3
    labels: mt-l-bx86iamx-176-1800-h100-8
    gpus: 8
    container: "ghcr.io/example/trainer-cuda:{tree:docker}"
  mi350:
    executor: test-infra-v2
    labels: linux.rocm.gpu.ecosystem.gfx950.8
    gpus: 8
    container: "ghcr.io/example/trainer-rocm:{tree:docker}"
    with: {docker-build-dir: docker, use-custom-docker-registry: false}
defaults:
  drafts: skip
  fork-schedules: skip
  packages: [torchvision, torchao]
  setup: pip install -e ".[dev]"

# Each executor with each backend. scripts/regenerate accepts a change.
tool: "."
registries:
  nvcr.io: {username: $oauthtoken, secret: NGC_API_KEY}
runners:
  cpu: {labels: ubuntu-24.04}
  a10g: {executor: test-infra-v2, labels: linux.g5.12xlarge.nvidia.gpu, gpus: 4}
  h100: {executor: test-infra-v3, labels: mt-l-x86iamx-88-900-h100-4, gpus: 4}
  mi350: {executor: test-infra-v2, labels: amd-mi350-runner, gpus: 8}
  box: {labels: [self-hosted, gpu], gpus: 2}
  dgx:
    labels: [self-hosted, dgx]
    gpus: 8
    container: "nvcr.io/nvidia/cuda:{cuda}.0-devel-ubuntu24.04"
  lab:
    labels: [self-hosted, rocm]
    gpus: 8
    container: "rocm/dev-ubuntu-24.04:{rocm}"
    aws: {role: "arn:aws:iam::123456789012:role/ci-cache", region: us-east-1, duration: 4h}
  own-image:
    labels: own
    container: ghcr.io/example/ci:{tree:docker}
    environment: staging

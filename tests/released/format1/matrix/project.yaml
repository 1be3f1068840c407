tool: "cclmatrix @ git+https://github.com/OWNER/cclmatrix@b052adf"
retry: {attempts: 3, delay: 5s, factor: 3, max-delay: 1m, jitter: 0.1}
gate-labels: ubuntu-22.04
registries:
  nvcr.io: {username: $oauthtoken, secret: NGC_API_KEY}
runners:
  cpu: {labels: ubuntu-24.04}
  a10g: {executor: test-infra-v2, labels: linux.g5.12xlarge.nvidia.gpu, gpus: 4}
  h100: {executor: test-infra-v3, labels: mt-l-x86iamx-88-900-h100-4, gpus: 4}
  dgx:
    labels: [self-hosted, dgx]
    gpus: 8
    container: "nvcr.io/nvidia/cuda:{cuda}.0-devel-ubuntu24.04"
    shm-size: 16g
    container-options: --ipc=host
    environment: gpu
    aws: {role: "arn:aws:iam::123456789012:role/ci-cache", region: us-east-1, duration: 2h}
  cluster: {labels: [self-hosted, login], gpus: 8, launcher: slurm, partition: ci, account: ml, launcher-flags: --exclusive}

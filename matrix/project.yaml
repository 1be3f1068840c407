# yaml-language-server: $schema=schema/project.json
tool: "."
runners:
  cpu: {labels: ubuntu-24.04}
  a10g: {executor: test-infra-v2, labels: linux.g5.12xlarge.nvidia.gpu, gpus: 4}
  h100: {executor: test-infra-v3, labels: mt-l-x86iamx-88-900-h100-4, gpus: 4}
  mi350: {executor: test-infra-v2, labels: amd-mi350-runner, gpus: 8}
defaults: {fork-schedules: skip}

backend: gloo
on: {pull_request: {paths: [src/**, "!**.md"]}, merge_group: , push: {branches: main}}
drafts: skip
targets:
  - {runner: [cpu, a10g, h100], python: 3.10, torch: 2.13.0}
  - runner: own-image
    torch: preinstalled
    allow-failure: the image is new
    checkout: {fetch-depth: 0, submodules: true, lfs: true}
    before: {name: Show the disks, run: df -h}
env:
  QUARANTINED: {var: QUARANTINED_TESTS}
  HF_TOKEN: {secret: HF_TOKEN}

backend: nccl
on: {pull_request: , push: {branches: [main, release/*], tags: v*}, workflow_dispatch: }
targets:
  - {runner: [box, dgx], cuda: 13.0, when: [{label: gpu}, {tag: v*}, {branch: release/*}]}
  - {runner: a10g, cuda: 13.4, with: {checkout-mode: blobless}, checkout: {submodules: recursive}}
  - {runner: h100, cuda: 13.2, when: {if: vars.HAVE_H100}, allow-failure: a new runner}

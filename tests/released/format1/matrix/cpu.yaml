backend: gloo
on: push
targets: {runner: cpu, torch: preinstalled}
env: {GREETING: hello}
stages:
  build: {run: mkdir -p out && echo built >out/library.txt, artifacts: out/library.txt}
  test: {needs: build, run: cat "$CCL_ARTIFACTS/library.txt"}

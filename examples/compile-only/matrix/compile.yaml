# No torch and no GPU: each toolkit only has to compile the library.
backend: gloo
on: {pull_request: , push: {branches: main}}
checkout: {submodules: true}
targets:
  - runner: hosted
    cuda: [12.6.3, 13.0.0]
    torch: none
    env: {GPU_OPTION: USE_CUDA}
    before:
      uses: Jimver/cuda-toolkit@v0.2.30
      with: {cuda: "{cuda}", method: network, sub-packages: '["nvcc", "cudart-dev"]'}
  - runner: rocm-image
    rocm: ["7.1", "7.2"]
    torch: none
    env: {GPU_OPTION: USE_ROCM}
    prepare: {run: apt-get update && apt-get install -y cmake, retry: true}
stages:
  build:
    run: cmake -B build -D"$GPU_OPTION"=ON && cmake --build build --parallel

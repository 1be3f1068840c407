name: Stand-in for actions/upload-artifact
description: Keeps artifacts in $STAND_IN_STORE. Like the real one, it drops dot-files and modes.
inputs:
  name: {required: true}
  path: {required: true}
runs:
  using: composite
  steps:
    - shell: bash
      env: {NAME: "${{ inputs.name }}", FOLDER: "${{ inputs.path }}"}
      run: |
        mkdir "$STAND_IN_STORE/$NAME"
        tar -cC "$FOLDER" --exclude='.[!/]*' --mode=a-x,a+X . | tar -xC "$STAND_IN_STORE/$NAME"

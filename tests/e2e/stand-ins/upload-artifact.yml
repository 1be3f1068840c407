name: Stand-in for actions/upload-artifact
description: >-
  Keeps artifacts in $STAND_IN_STORE. Like the real one, it drops dot-files and modes, refuses a
  name that is taken, and cannot read what only a container's user may.
inputs:
  name: {required: true}
  path: {required: true}
  overwrite: {default: "false"}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
        OVERWRITE: ${{ inputs.overwrite }}
      run: |
        if find "$FOLDER" -mindepth 1 ! -perm -o+r | grep .; then exit 1; fi
        if [[ $OVERWRITE == true ]]; then rm -rf "${STAND_IN_STORE:?}/$NAME"; fi
        mkdir "$STAND_IN_STORE/$NAME"
        tar -cC "$FOLDER" --exclude='.[!/]*' --mode=a-x,a+X . | tar -xC "$STAND_IN_STORE/$NAME"

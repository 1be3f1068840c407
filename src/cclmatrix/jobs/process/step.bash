# Run one of a job's scripts, and save what it exports and defines for the steps after it.
# Usage: bash step.bash SCRATCH_FOLDER SCRIPT
# shellcheck disable=SC2329  # the functions are called from traps and from the script

__ccl_scratch=$1
__ccl_script=$2
shift 2

# The last entry of `exports` shows that nothing was cut short, as it is on a full disk.
__ccl_save() {
  { declare -f >|"$__ccl_scratch/functions" && command -p env -0 && printf 'END'; } \
    >|"$__ccl_scratch/exports" || true
}

__ccl_note_failure() {
  if [[ ${BASH_SOURCE[1]-} == "$__ccl_script" ]]; then
    printf '%s %s' "$1" "$2" >|"$__ccl_scratch/failure"
  fi
}

if [[ -f $__ccl_scratch/functions ]]; then
  # Some functions do not parse without extglob, which was on where they were defined.
  shopt -s extglob
  # shellcheck source=/dev/null
  source "$__ccl_scratch/functions"
  shopt -u extglob
fi

# `conda activate` needs a shell function, which no child process inherits, and which images define
# only for login or interactive shells. Load it on the first call.
__ccl_offer_conda() {
  local program=${CONDA_EXE:-$(type -P conda)} hook=etc/profile.d/conda.sh path
  [[ -z $program ]] || program=$(readlink -f "$program")
  while read -r path; do
    if [[ -f $path ]]; then
      eval "conda() { unset -f conda && source $(printf %q "$path") && conda \"\$@\"; }"
      return
    fi
  done < <(
    printf '%s\n' "${program%/*/*}/$hook" "/$hook" "/opt/conda/$hook"
    grep -shoE "/[^\"' ]*/$hook" ~/.bashrc /etc/bash.bashrc /etc/bashrc /etc/profile.d/*.sh
  )
}
declare -F conda >/dev/null || __ccl_offer_conda 2>/dev/null

# The script may exit early, or set an EXIT trap of its own: so save in both places.
trap '{ __ccl_save; } 2>/dev/null' EXIT
trap '{ __ccl_note_failure "$?" "$LINENO"; } 2>/dev/null' ERR
trap 'exit 130' INT
set -euo pipefail
# shellcheck source=/dev/null
source "$__ccl_script"
{ __ccl_status=$? && set +x && __ccl_save; } 2>/dev/null
exit "$__ccl_status"

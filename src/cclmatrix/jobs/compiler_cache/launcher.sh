# shellcheck shell=sh disable=SC2154
# Stands in for ccache or sccache: `launcher COMPILER ARGUMENTS...`, or the tool's own options.
# wrappers.py puts these variables before it:
#   here         the folder of the wrappers
#   tool         ccache or sccache
#   program      the real tool
#   caches_nvcc  empty if nvcc must run without the tool
#   notes        a file that gets a word for each thing that the job should report

# The wrappers leave PATH. Else the tool would take one for the compiler, and would not notice
# when the real one is upgraded.
PATH=:$PATH:
while :; do
  case $PATH in *":$here:"*) PATH=${PATH%%":$here:"*}:${PATH#*":$here:"} ;; *) break ;; esac
done
PATH=${PATH#:}
PATH=${PATH%:}

# One of the tool's own options or settings, such as --show-stats.
case ${1--} in -* | *=*) [ -x "${1-}" ] || exec "$program" "$@" ;; esac
compiler=${1#"$here"/}
shift

for argument; do
  case $argument in
    # These compile nothing, and the tool would count them among the compilations that it refused.
    -E | -M | -MM) exec "$compiler" "$@" ;;
    # Headers in the temporary environment of pip, of build or of uv.
    */pip-build-env-*/include* | */build-env-*/include* | */builds-v0/*/include*)
      echo isolated >>"$notes"
      ;;
  esac
done

# The tools know a compiler by its file, and its flags by the command line. But hipcc, and often
# nvcc, is a small program that starts the real one, and both take more flags from variables.
add_to_key() {
  key="$("$compiler" --version 2>/dev/null | grep -v ': /') $*" # without its folder
  if [ "$tool" = sccache ]; then
    export SCCACHE_C_CUSTOM_CACHE_BUSTER="${SCCACHE_C_CUSTOM_CACHE_BUSTER-}$key"
  elif [ "${CCACHE_COMPILERCHECK-}" = content ]; then
    export CCLMATRIX_COMPILER_KEY="$key"
    export CCACHE_COMPILERCHECK='cat %compiler%; printenv CCLMATRIX_COMPILER_KEY'
  fi
}

case ${compiler##*/} in
  nvcc) ;;
  hipcc)
    add_to_key "${HIPCC_COMPILE_FLAGS_APPEND-}" "${HCC_AMDGPU_TARGET-}"
    exec "$program" "$compiler" "$@"
    ;;
  *) exec "$program" "$compiler" "$@" ;;
esac

# The tools hash nvcc's host compiler too, so they need the real one's whole path.
real_host() {
  case $1 in
    "$here") command -v gcc ;;
    *) command -v "${1#"$here"/}" ;;
  esac || printf %s "$1"
}

previous='' compiles='' lists_headers=''
for argument; do
  shift
  case $previous in
    -Xcompiler | --compiler-options) option='' ;;
    -ccbin | --compiler-bindir) option='' argument=$(real_host "$argument") ;;
    *) option=$argument ;;
  esac
  case $option in
    -c | --compile | -dc | --device-c) compiles=1 ;;
    -ccbin=* | --compiler-bindir=*) argument=-ccbin=$(real_host "${argument#*=}") ;;
    # Older releases of torch use the long names, which ccache 4.7 does not know. System headers
    # are listed too, since the list is what ccache hashes.
    -MD | -MMD | --generate-*dependencies-with-compile) argument=-MD lists_headers=1 ;;
    --dependency-output) argument=-MF ;;
  esac
  set -- "$@" "$argument"
  previous=$argument
done

[ "$compiles" ] || exec "$compiler" "$@"
if [ -z "$caches_nvcc" ]; then
  echo uncached-nvcc >>"$notes"
  exec "$compiler" "$@"
fi
[ "$tool" = ccache ] || exec "$program" "$compiler" "$@"

# ccache would hash what `nvcc -E` prints, which is the code for one GPU architecture. After an
# edit to code for the host or for another architecture, it would return the old object. In depend
# mode it hashes the source and every header instead, for which it needs nvcc's list of them.
export CCACHE_DEPEND=1
add_to_key "${NVCC_PREPEND_FLAGS-}" "${NVCC_APPEND_FLAGS-}" "${NVCC_CCBIN-}"
[ -z "$lists_headers" ] || exec "$program" "$compiler" "$@"
headers=$(mktemp) || exit
trap 'rm -f "$headers"' EXIT
"$program" "$compiler" "$@" -MD -MF "$headers"

# Installs cclmatrix in a virtual environment of its own, then hands over to one of its programs:
#
#   CCLMATRIX_TOOL=<pip requirement> bash bootstrap.sh nox -s <job id>
#
# The image may lack git, ensurepip and a recent Python, and its user may own nothing in it.
set -euo pipefail

attempts=${CCLMATRIX_ATTEMPTS:-4}
delay=${CCLMATRIX_DELAY:-10}
factor=${CCLMATRIX_FACTOR:-2}
max_delay=${CCLMATRIX_MAX_DELAY:-120}
jitter=${CCLMATRIX_JITTER:-0.25}

has() { command -v "$1" >/dev/null; }

fail() {
  echo "bootstrap: $1" >&2
  exit 3
}

# The same patterns decide in cclmatrix's own retries (jobs/install/downloads.py).
network_faults=(
  '(HTTP|status|error|code)\W{1,3}(error\W+)?(408|429|5[0-9][0-9])\b'
  '\b(408|429|5[0-9][0-9]) ((Client|Server) Error|error responses)'
  'Service Unavailable|Bad Gateway|Gateway Time-?out|Too ?Many ?Requests'
  'Connection.?(aborted|broken|closed|error|failed|refused|reset|timeout)'
  'Failed to (connect|establish)|Remote end closed|RemoteDisconnected|RPC failed'
  'timed out|(i/o|handshake|Read) ?timeout|Timeout was reached|\bEOF\b|end of file'
  'name resolution|resolve host|failure resolving|dns error|no such host'
  'Network is unreachable|Could not connect to'
  'Incomplete(Read|-download)|DO NOT MATCH THE HASHES|located at .* is invalid'
)
permanent_fault='CERTIFICATE_VERIFY_FAILED|invalid peer certificate|No space left on device'

# pip reports a missing version and an index that is down alike. Only its own log tells them apart.
is_transient() {
  local output IFS='|'
  output=$(<"$1")
  if [[ $output == *'No matching distribution'* || $output == *ResolutionImpossible* ]]; then
    output+=$(grep 'Could not fetch URL' "$2" || true)
  fi
  ! grep -qE "$permanent_fault" <<<"$output" && grep -qiE "${network_faults[*]}" <<<"$output"
}

with_retries() {
  local attempt pause log=$scratch/output.log pip_log=$scratch/pip.log
  for ((attempt = 1; ; attempt++)); do
    : >"$pip_log"
    PIP_LOG=$pip_log PIP_RETRIES=0 "$@" 2>&1 | tee "$log" >&2 && return
    if ((attempt >= attempts)) || ! is_transient "$log" "$pip_log"; then return 1; fi
    pause=$(awk "BEGIN { p = $delay * $factor ^ ($attempt - 1); if (p > $max_delay) p = $max_delay
                         print p * (1 - $jitter * $RANDOM / 32768) }")
    echo "bootstrap: attempt $attempt of $attempts failed; trying again in $pause s" >&2
    sleep "$pause"
  done
}

python_at_hand() {
  local name
  for name in python3 python python3.{14,13,12,11,10} /opt/python/cp312-cp312/bin/python; do
    "$name" -c 'import sys, venv; assert sys.version_info >= (3, 10); print(sys.executable)' \
      2>/dev/null && return
  done
  return 1
}

supplied_python() {
  local conda
  for conda in micromamba mamba conda; do
    if has "$conda" &&
      with_retries "$conda" create --yes --quiet --prefix "$scratch/conda" \
        --override-channels --channel conda-forge python=3.12; then
      echo "$scratch/conda/bin/python"
      return
    fi
  done
  if ! has uv && python3 -m pip install --quiet --target "$scratch/uv" uv >&2; then
    PATH=$PATH:$scratch/uv/bin
  fi
  if has uv && with_retries uv python install 3.12; then
    uv python find 3.12
    return
  fi
  # Jobs get this Python too, and no extension compiles without its headers.
  if ((EUID == 0)) && has apt-get; then
    with_retries apt-get update --quiet &&
      with_retries apt-get install --quiet --yes --no-install-recommends \
        python3 python3-dev ca-certificates
  elif ((EUID == 0)) && has dnf; then
    with_retries dnf install --quiet --assumeyes python3.12 python3.12-devel
  fi
  python_at_hand
}

# Without ensurepip, pip comes from the index: its wheel can run itself.
fetch_pip_wheel() {
  "$venv/bin/python" - "$scratch/pip.whl" <<'PYTHON'
import hashlib, os, re, sys, urllib.parse, urllib.request
from pathlib import Path

page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
links = urllib.request.urlopen(page, timeout=60).read().decode()
# Every pip 25 runs on every Python that we support.
wheels = re.findall(r'href="([^"]*pip-25\.[\w.]+-py3-none-any\.whl)(?:#sha256=(\w+))?"', links)
if not wheels:
    sys.exit(f"No matching distribution: {page} lists no wheel of pip 25")
link, digest = wheels[-1]
wheel = urllib.request.urlopen(urllib.parse.urljoin(page, link), timeout=60).read()
if digest and hashlib.sha256(wheel).hexdigest() != digest:
    sys.exit("IncompleteRead: the download of pip was cut short")
Path(sys.argv[1]).write_bytes(wheel)
PYTHON
}

install_tool() (
  # An image's pip settings are for the image's own packages. NVIDIA's pins ours too low.
  export PIP_CONSTRAINT=' ' PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore
  tool=$CCLMATRIX_TOOL
  python=$(python_at_hand || supplied_python) ||
    fail "found no Python 3.10 or later, and no conda, uv or package manager could supply one."
  "$python" -m venv --clear --without-pip "$venv"

  # pip runs in the new environment, from wherever there is one.
  if runner=$("$python" -c 'import os, pip
runner = pip.__path__[0] + "/__pip-runner__.py"
assert os.path.exists(runner)
print(runner)' 2>/dev/null); then
    pip=("$venv/bin/python" "$runner")
  elif "$venv/bin/python" -m ensurepip >/dev/null 2>&1; then
    pip=("$venv/bin/python" -m pip)
  else
    with_retries fetch_pip_wheel || fail "this Python has no pip, and none could be downloaded."
    pip=("$venv/bin/python" "$scratch/pip.whl/pip")
  fi
  pip+=(install --quiet --disable-pip-version-check --no-input --no-compile)

  # GitHub serves a commit as an archive too, which needs no git.
  git_url='^(.*)git\+(https://github\.com/[^/]+/[^/@]+)@([^#]+)(.*)$'
  if ! has git && [[ $tool =~ $git_url ]]; then
    tool=${BASH_REMATCH[1]}${BASH_REMATCH[2]%.git}/archive/${BASH_REMATCH[3]}.tar.gz${BASH_REMATCH[4]}
  fi

  # The quick way: pip installs cclmatrix and uv, and uv the rest. Should any of it fail, pip
  # installs everything, with retries, and says what is wrong.
  if [[ ${CCLMATRIX_INSTALLER:-uv} == uv && $tool != *\[* ]] &&
    PIP_RETRIES=0 "${pip[@]}" --no-deps -- uv "$tool" >/dev/null 2>&1 &&
    "$venv/bin/python" -I -m cclmatrix.jobs.install.tool "$scratch/uv-cache" >/dev/null 2>&1; then
    return
  fi
  with_retries "${pip[@]}" -- "$tool" ||
    fail "could not install cclmatrix from the matrix's \`tool\`."
)

# Changes with any file of the environment, so that no job runs a tool that another has edited.
fingerprint() {
  "$venv/bin/python" -I -S - "$venv" "$identity" 2>/dev/null <<'PYTHON'
import hashlib, os, sys

files = [sys.version, sys.argv[2]]
for folder, folders, names in os.walk(sys.argv[1]):
    folders[:] = sorted(set(folders) - {"__pycache__"})
    for name in sorted(set(names) - {"installed"}):
        status = os.lstat(f"{folder}/{name}")
        files.append((folder, name, status.st_size, status.st_mtime_ns))
print(hashlib.sha256(ascii(files).encode()).hexdigest())
PYTHON
}

# What `tool` stands for. Nothing where that can change unseen, as a folder or a branch can.
identity_of_tool() {
  local file=${CCLMATRIX_TOOL#*file://}
  if [[ -f $file ]]; then
    if has cksum; then cksum "$file"; fi
  elif [[ $CCLMATRIX_TOOL =~ [0-9a-f]{40}|==[^*]+$ ]]; then
    echo "$CCLMATRIX_TOOL"
  elif [[ $CCLMATRIX_TOOL != */* && ! -e ${CCLMATRIX_TOOL%%\[*} ]]; then
    echo "$CCLMATRIX_TOOL on $(date +%F)" # an index's newest, looked up once a day
  fi
}

# On a runner that lasts, the tool and torch are kept beside the workspace, where files can be
# hard-linked from. Each user has a folder, and pull requests' jobs have another.
keep_tool_in_cache() {
  local kind=trusted folder old
  [[ ${GITHUB_EVENT_NAME:-} =~ ^(pull_request.*|issue_comment|workflow_run)$ ]] && kind=pull-requests
  [[ -d $CCLMATRIX_CACHE ]] || { mkdir -p "$CCLMATRIX_CACHE" && chmod 1777 "$CCLMATRIX_CACHE"; } || return
  folder=$CCLMATRIX_CACHE/$kind-$EUID/tools
  mkdir -p "$folder" && [[ -n $identity && ${CCLMATRIX_CACHE_SIZE:-} != 0 ]] && has flock || return
  identity+=" ${CCL_IMAGE:-} $HOSTTYPE"
  venv=$folder/$(cksum <<<"$identity" | cut -d' ' -f1)
  # Runners may share the folder. One installs at a time, and the last four tools are kept.
  exec 9>"$folder/.lock" && flock -w 600 9 && mkdir -p "$venv" && touch "$venv" || return
  # shellcheck disable=SC2012 # the names are numbers
  ls -t "$folder" | tail -n +5 | while read -r old; do rm -rf "${folder:?}/$old"; done
}

if [[ -n ${CCLMATRIX_STATE:-} ]]; then
  scratch=$CCLMATRIX_STATE/bootstrap
  mkdir -p "$scratch"
else
  temporary=${RUNNER_TEMP:-}
  [[ -w $temporary ]] || temporary=${TMPDIR:-/tmp}
  scratch=$(mktemp -d "$temporary/cclmatrix.XXXXXX")
  [[ -w . ]] || export CCLMATRIX_STATE=$scratch/state
fi
[[ -w ${HOME:-} ]] || export HOME=$scratch
if [[ -d ${RUNNER_ARTIFACT_DIR:-} && ! -w $RUNNER_ARTIFACT_DIR ]] && has sudo; then
  echo "bootstrap: test-infra's artifact folder is another user's; opening it with sudo" >&2
  sudo --non-interactive chmod a+rwx "$RUNNER_ARTIFACT_DIR" || true
fi

venv=$scratch/venv
identity=$(: "${CCLMATRIX_TOOL:?}" && identity_of_tool)
lasting=${RUNNER_WORKSPACE:-${RUNNER_TOOL_CACHE:-}}
if [[ -z ${CCLMATRIX_CACHE:-} && -w $lasting ]]; then
  export CCLMATRIX_CACHE=$lasting/cclmatrix-cache
fi
if [[ -n ${CCLMATRIX_CACHE:-} ]]; then
  keep_tool_in_cache 2>/dev/null || venv=$scratch/venv
fi
if [[ -z $identity || ! -s $venv/installed || $(<"$venv/installed") != "$(fingerprint)" ]]; then
  install_tool 9>&-
  # Another core compiles the later modules while nox compiles its own. This also gives the tool
  # bytecode where the image sets PYTHONDONTWRITEBYTECODE.
  ("$venv/bin/python" -I -c 'import cclmatrix.jobs.command, cclmatrix.nox' &) &>/dev/null 9>&-
  [[ -z $identity ]] || fingerprint >"$venv/installed"
fi
exec 9>&-

# The environment stays off PATH: a job takes the image's Python for the one at hand, not ours.
exec "$venv/bin/$1" "${@:2}"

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

# pip reports a missing version and an index that is down alike. Only its own log tells them apart.
is_permanent() {
  local outage='Retrying \(|(5..|429) (Server Error|Client Error|error responses)|Connection(Reset)?Error'
  local mistake='No matching distribution|Invalid requirement|not installable|No such file|404 Client'
  ! grep -qE "$outage" "$@" && grep -qE "$mistake" "$@"
}

with_retries() {
  local attempt pause log=$scratch/output.log pip_log=$scratch/pip.log
  for ((attempt = 1; ; attempt++)); do
    : >"$pip_log"
    PIP_LOG=$pip_log "$@" 2>&1 | tee "$log" >&2 && return
    if ((attempt >= attempts)) || is_permanent "$log" "$pip_log"; then return 1; fi
    pause=$(awk "BEGIN { p = $delay * $factor ^ ($attempt - 1); if (p > $max_delay) p = $max_delay
                         print p * (1 - $jitter * $RANDOM / 32768) }")
    echo "bootstrap: attempt $attempt of $attempts failed; trying again in $pause s" >&2
    sleep "$pause"
  done
}

python_at_hand() {
  local name
  for name in python3 python python3.{14,13,12,11,10} /opt/python/cp312-cp312/bin/python; do
    if "$name" -c 'import sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      command -v "$name"
      return
    fi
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
  if ((EUID == 0)) && has apt-get; then
    with_retries apt-get update --quiet &&
      with_retries apt-get install --quiet --yes --no-install-recommends python3 ca-certificates
  elif ((EUID == 0)) && has dnf; then
    with_retries dnf install --quiet --assumeyes python3.12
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
    sys.exit("the download of pip is incomplete")
Path(sys.argv[1]).write_bytes(wheel)
PYTHON
}

install_tool() {
  local python pip tool=$CCLMATRIX_TOOL
  python=$(python_at_hand || supplied_python) ||
    fail "found no Python 3.10 or later, and no conda, uv or package manager could supply one."
  "$python" -m venv --clear --without-pip "$venv"

  if "$python" -m pip --python "$venv" --version >/dev/null 2>&1; then
    pip=("$python" -m pip --python "$venv")
  elif "$venv/bin/python" -m ensurepip >/dev/null 2>&1; then
    pip=("$venv/bin/python" -m pip)
  else
    with_retries fetch_pip_wheel || fail "this Python has no pip, and none could be downloaded."
    pip=("$venv/bin/python" "$scratch/pip.whl/pip")
  fi

  # GitHub serves a commit as an archive too, which needs no git.
  local git_url='^(.*)git\+(https://github\.com/[^/]+/[^/@]+)@([^#]+)(.*)$'
  if ! has git && [[ $tool =~ $git_url ]]; then
    tool=${BASH_REMATCH[1]}${BASH_REMATCH[2]%.git}/archive/${BASH_REMATCH[3]}.tar.gz${BASH_REMATCH[4]}
  fi
  with_retries "${pip[@]}" install --quiet --disable-pip-version-check -- "$tool" ||
    fail "could not install cclmatrix from the matrix's \`tool\`."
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
if [[ $(cat "$venv/installed" 2>/dev/null) != "${CCLMATRIX_TOOL:?}" ]]; then
  install_tool
  printf '%s\n' "$CCLMATRIX_TOOL" >"$venv/installed"
fi

# The environment stays off PATH: a job takes the image's Python for the one at hand, not ours.
exec "$venv/bin/$1" "${@:2}"

# Sourced from the checkout's root. Makes .venv, installs into it, and sets $python.
# PYTHON names the interpreter to start from.

# pip compiles nothing below, so each process would otherwise compile torch again.
unset PYTHONDONTWRITEBYTECODE

install_into_venv() {
    if [ ! -f .venv/pyvenv.cfg ]; then
        "${PYTHON:-$(command -v python3 || command -v python)}" -m venv .venv
    fi
    python=$PWD/.venv/bin/python
    [ -e "$python" ] || python=$PWD/.venv/Scripts/python.exe
    local stamp=".venv/installed-${1//[^a-z]/}"
    if ! cmp -s pyproject.toml "$stamp" && ! cmp -s pyproject.toml .venv/installed-dev; then
        echo "Installing betonlite and its dependencies into .venv. torch makes this take some minutes." >&2
        # Most modules of these packages are never imported, so compiling them all now would only take time.
        "$python" -m pip install --quiet --no-compile --editable "$1"
        cp pyproject.toml "$stamp"
    fi
}

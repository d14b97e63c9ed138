#!/bin/sh
# Fills the build $1 with an environment of the kind $2. $3 is its file or its image's address, and $4 the task's
# folder. Both are in `source`, which holds the files from the submitter.
#
# It leaves `prefix` or `image`, and lists of the `programs` and the `packages` in that.

build=$1 kind=$2 address=$3
file=$build/$3 cwd=$build/$4 prefix=$build/prefix
folder=${build%/*}
tools=${folder%/*}/tools/${folder##*-}
tool=
set -- true
# shellcheck source=/dev/null
. "$build/builds.sh"

fail() {
    echo "error: $*"
    exit 1
}

# Tools.

# Runs a command that installs the tool $1 in the folder $new, and keeps the tool for later builds if it works.
keep_tool() {
    mkdir -p "$tools" && new=$(mktemp -d "$tools/$1.XXXXXX") || exit
    if "$2" "$1" && "$new/bin/$1" --version; then ln -sf "$new/bin/$1" "$tools/$1"; else remove "$new"; fi
    find_tool "$1"
}

from_submitter() {
    [ -e "$build/$1" ] && mkdir "$new/bin" && mv "$build/$1" "$new/bin" && chmod 755 "$new/bin/$1"
}

from_pip() {
    command -v python3 >/dev/null || return
    echo "Installing $1 with pip"
    python=python3
    # Debian's Python may have no pip but for that of a virtual environment.
    python3 -m pip --version >/dev/null || { python3 -m venv "$new/pip" && python=$new/pip/bin/python; } || return
    PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore \
        "$python" -m pip install --quiet --only-binary :all: --target "$new" "$1"
}

from_conda_forge() {
    find_tool micromamba || find_tool mamba || find_tool conda || return
    echo "Installing $1 from conda-forge"
    rmdir "$new" && "$tool" create --quiet --yes --prefix "$new" --override-channels --channel conda-forge "$1"
}

need_uv() {
    find_tool uv || keep_tool uv from_submitter || keep_tool uv from_pip || keep_tool uv from_conda_forge ||
        fail "it has no uv, and could get none with pip or conda. Install uv there, or on this machine to have it sent"
}

get_micromamba() {
    find_tool micromamba || keep_tool micromamba from_submitter || keep_tool micromamba from_conda_forge
}

# uv reads none of pip's settings, though those are where a site names its mirror of PyPI and its certificates.
follow_pip_settings() {
    settings=$(python3 -m pip config list 2>/dev/null)
    certificates=${PIP_CERT:-$(echo "$settings" | sed -n "s/^global\.cert='\(.*\)'$/\1/p")}
    [ -z "$certificates" ] || export SSL_CERT_FILE="${SSL_CERT_FILE:-$certificates}"
    export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}" UV_NATIVE_TLS="${UV_NATIVE_TLS:-1}"
    # As the system's settings, these yield to the user's and the project's. They would not yield to a requirements file.
    if [ -e /etc/uv/uv.toml ] || [ -e /etc/xdg/uv/uv.toml ]; then return; fi
    mkdir -p "$build/settings/uv"
    export XDG_CONFIG_DIRS="${XDG_CONFIG_DIRS:+$XDG_CONFIG_DIRS:}$build/settings"
    index=${PIP_INDEX_URL:-$(echo "$settings" | sed -n "s/^[a-z]*\.index-url='\(.*\)'$/\1/p" | tail -n 1)}
    {
        echo "python-preference = 'system'"
        [ -z "$index" ] || grep -Erqs '^[[:space:]]*(-i[[:space:]]|--index-url|--no-index)' "$build/source" ||
            echo "index-url = '$index'"
    } >"$build/settings/uv/uv.toml"
}

# Kinds of environment.

# Runs the function $1, which fills $prefix with uv.
with_uv() {
    need_uv
    follow_pip_settings
    unset VIRTUAL_ENV UV_SYSTEM_PYTHON
    # Links into uv's cache would let one environment spoil others. Tasks cannot write bytecode, so it is made now.
    export UV_PROJECT_ENVIRONMENT="$prefix" UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1
    "$1" || exit
    [ -e "$prefix/bin/uv" ] || ln -s "$tool" "$prefix/bin/uv"
    ls "$prefix/bin" >"$build/programs"
    {
        "$prefix/bin/python" -I -c 'import sys; print("python %d.%d" % sys.version_info[:2])'
        "$tool" pip freeze --quiet --python "$prefix" | sed -n 's/==/ /p'
    } >"$build/packages"
}

make_venv() {
    echo "Finding a Python" && "$tool" venv --quiet "$prefix" && echo "Resolving packages"
}

install_requirements() {
    cd "$cwd" && make_venv && "$tool" pip install --python "$prefix" --requirement "$file"
}

install_pyproject() {
    cd "${file%/*}" || return
    if grep -Eq '^[[:space:]]*(\[project[].]|project[ .=]|\[tool\.uv\.workspace)' "$file"; then
        "$tool" sync
    else
        # Its dependencies are where only its build backend finds them, as with Poetry 1.
        make_venv && "$tool" pip install --python "$prefix" --editable .
    fi
}

install_conda() {
    get_micromamba ||
        fail "it has no micromamba and no conda. Install micromamba there, or on this machine to have it sent"
    unset CONDA_PREFIX CONDA_SHLVL CONDA_DEFAULT_ENV PIP_USER
    cd "${file%/*}" && "$tool" create --yes --always-copy --prefix "$prefix" --file "$file" || exit
    echo "Preparing it for tasks"
    "$tool" shell activate --shell bash --prefix "$prefix" >"$build/activate.all" || exit
    grep -Ev '^(export PATH|PS1)=' "$build/activate.all" >"$build/activate"
    # Copies have new times, for which Python would compile them again in every task. Some packages hold bad examples.
    [ ! -x "$prefix/bin/python" ] || "$prefix/bin/python" -m compileall -qq -j 0 "$prefix"/lib/python3.[0-9]*/ >/dev/null 2>&1
    ls "$prefix/bin" >"$build/programs" 2>/dev/null
    for record in "$prefix"/conda-meta/*.json; do
        package=${record##*/} && package=${package%-*}
        echo "${package%-*} ${package##*-}"
    done >"$build/packages"
}

# Runs the function $1, which makes `image`.
with_apptainer() {
    find_tool apptainer || { get_micromamba && keep_tool apptainer from_conda_forge; } ||
        fail "it has no apptainer, and could get none from conda-forge. Install apptainer there, or load it in \`setup\`"
    tool=$(readlink -f "$tool")
    echo "$tool" >"$build/apptainer"
    # It finds its helpers on the PATH.
    PATH=${tool%/*}:$PATH
    "$1" || exit
    if ! works_here "$build"; then
        echo "Unpacking the image, as it cannot be mounted here"
        mv "$build/image" "$build/packed" && "$tool" build --fix-perms --sandbox "$build/image" "$build/packed" || exit
        rm -f "$build/packed"
        : >"$build/log"
        works_here "$build" || exit
    fi
    touch "$build/programs" "$build/packages"
}

take_image() {
    mv "$file" "$build/image"
}

pull_image() {
    "$tool" pull "$build/image" "$address"
}

unset PYTHONHOME
export PYTHONNOUSERSITE=1 NO_COLOR=1
# A repository round the build, such as one of the home folder, must not give a package its version.
export GIT_CEILING_DIRECTORIES="$build" GIT_TERMINAL_PROMPT=0
mkdir -p "$cwd" || exit
while read -r name path; do
    mkdir -p "$(dirname "$build/$path")" || exit
    # An image is too large to copy, and is in no cache that its second name could spoil.
    if [ "$kind" = image ]; then mv "$build/large/$name" "$build/$path"; else cp "$build/large/$name" "$build/$path"; fi || exit
done <"$build/large.list"
remove "$build/large"

case $kind in
requirements) with_uv install_requirements ;;
pyproject) with_uv install_pyproject ;;
conda) install_conda ;;
image) with_apptainer take_image ;;
remote-image) with_apptainer pull_image ;;
esac

rm -f "$build/uv" "$build/micromamba"
for part in prefix source image; do
    [ ! -e "$build/$part" ] || chmod -R a-w "$build/$part" || exit
done

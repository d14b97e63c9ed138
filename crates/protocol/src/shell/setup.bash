# shellcheck shell=bash
# Runs the `setup` text $1 in this shell, and then becomes the command in the other arguments. The command's standard
# input and output come as descriptors 8 and 9.
#
# The setup fails at the first of its own commands that fails. `set -e` would also judge the insides of what it sources,
# calls and evaluates, which conda, modules and most rc files are not written for. So traps follow it instead.
# Every name here begins with `gleaner_`, as the setup shares this shell.

gleaner_text=$1
shift
# The log holds what the current command has printed. A subshell reports a failure in the second file.
gleaner_log=$(mktemp 2>/dev/null || mktemp "$HOME/.gleaner-setup.XXXXXX") || exit
gleaner_subshell_failure=$gleaner_log.failure
# The setup's own command that runs or ran last, and the latest command inside it.
gleaner_command=
gleaner_inner_command=
gleaner_is_in_eval=false
# The last output of an earlier command, as in `echo reason; false`.
gleaner_earlier_output=
# The text as bash spells commands in BASH_COMMAND, with each `&&` list on one line.
gleaner_listing=$(
    shopt -s extglob
    eval "gleaner_listed() { $gleaner_text"$'\n\n}' 2>/dev/null && declare -f gleaner_listed
) || gleaner_listing=$gleaner_text

# Ends the shell with two lines, which is as many as the user is shown. $1 is the command's status.
gleaner_fail() {
    trap - DEBUG ERR EXIT
    set +eux
    local IFS=$' \t\n' words lead='it printed:' printed=''
    IFS='' read -r -d '' printed <"$gleaner_log"
    [ -n "$printed" ] || lead='before that the setup printed:' printed=$gleaner_earlier_output
    [ -n "$printed" ] || lead='it printed nothing'
    # Bash's own messages give a line of this script, which would mislead.
    read -r -d '' -a words < <(printf '%s\n' "$printed" | command -p sed -E 's/^(environment|main|setup): (eval: )?line [0-9]+: //')
    printed=${words[*]-}
    [ ${#printed} -le 800 ] || printed="${printed:0:400} ... ${printed: -400}"
    command -p rm -f "$gleaner_log" "$gleaner_subshell_failure"
    printf '%s\n' "setup failed${gleaner_command:+ at \`${gleaner_command//$'\n'/ }\`} with exit code $1" "$lead $printed" >&7
    exit 1
}

# Whether the command $1 only asks a question, so that a status of 1 is an answer.
gleaner_is_question() {
    case $1 in
    '[ '* | '[[ '* | '(('* | 'test '* | 'command -'[vV]* | 'type '* | 'which '* | 'hash '*) return 0 ;;
    *) return 1 ;;
    esac
}

gleaner_is_source() {
    [[ $1 == 'source '* || $1 == '. '* ]]
}

# Whether the current command stands before `&&`, in a list whose failure no `||`, `if` or loop deals with.
gleaner_skips_rest_of_list() {
    [[ $gleaner_listing == *"$gleaner_command && "* ]] || return 1
    local before=${gleaner_listing%%"$gleaner_command && "*} after=${gleaner_listing#*"$gleaner_command && "}
    before=${before##*$'\n'} after=${after%%$'\n'*}
    case " $before" in *' if '* | *' elif '* | *' while '* | *' until '* | *' ! '*) return 1 ;; esac
    [[ $after != *'||'* && $after != *'{ ' ]]
}

# The ERR trap, with the status and the name of the function that the command ran in.
gleaner_on_error() {
    if [[ $2 != gleaner_setup || $gleaner_is_in_eval == true ]]; then return 0; fi
    # Many an rc file ends in `[ -f file ] && source file`, and has not failed when there is no such file.
    if gleaner_is_source "$gleaner_command" && gleaner_is_question "$gleaner_inner_command"; then return 0; fi
    if [ "$BASH_SUBSHELL" = 0 ]; then gleaner_fail "$1"; fi
    # `eval "$(hook)"` and `export NAME=$(command)` would hide it.
    if [ -e "$gleaner_log" ]; then echo "$1 $gleaner_command" >>"$gleaner_subshell_failure"; fi
}

# Fails for what the ERR trap cannot see of the current command, which has ended with the status $1.
gleaner_review() {
    if [ -s "$gleaner_subshell_failure" ]; then
        IFS=' ' read -r gleaner_status gleaner_command <"$gleaner_subshell_failure"
        gleaner_fail "$gleaner_status"
    fi
    # Before `&&`, a failure differs from the answer no in that it complains, or could not be run.
    if [ "$1" != 0 ] && ! gleaner_is_question "$gleaner_command" && gleaner_skips_rest_of_list; then
        if [[ -s $gleaner_log || $1 == 12[67] ]]; then gleaner_fail "$1"; fi
    fi
}

# `module` and `conda activate` are shell functions, which only a login or an interactive shell is given. This defines
# the one that the command $1 is about to call, unless the setup has done so.
gleaner_provide() {
    local name=${1%% *}
    if declare -F "$name" >/dev/null; then return 0; fi
    case $1 in
    module\ * | ml\ *) command -v "$name" >/dev/null || gleaner_provide_modules ;;
    conda\ activate* | mamba\ activate* | micromamba\ activate*) gleaner_provide_conda "$name" ;;
    esac
}

gleaner_provide_modules() {
    local gleaner_path=$PATH gleaner_file gleaner_folder gleaner_added=
    # shellcheck disable=SC1090,SC1091
    if [ -r "${MODULESHOME-}/init/bash" ]; then
        . "$MODULESHOME/init/bash"
    else
        [ ! -r /etc/profile ] || . /etc/profile
        for gleaner_file in ~/.bash_profile ~/.bash_login ~/.profile; do
            if [ -r "$gleaner_file" ]; then . "$gleaner_file"; break; fi
        done
    fi
    # Debian's profile sets PATH anew, so only the folders that it adds are taken.
    while IFS= read -r -d : gleaner_folder; do
        [[ :$gleaner_path: == *":$gleaner_folder:"* ]] || gleaner_added+=$gleaner_folder:
    done <<<"$PATH:"
    PATH=$gleaner_added$gleaner_path
}

gleaner_provide_conda() {
    local gleaner_program=$1
    # Most of these files return at once in a shell that is not interactive, before the lines that `conda init` has added.
    eval "$(command -p sed -n '/^# >>> .* initialize >>>/,/^# <<< .* initialize <<</p' ~/.bashrc)"
    if declare -F "$gleaner_program" >/dev/null; then return 0; fi
    if [ "$gleaner_program" = conda ]; then
        eval "$("${CONDA_EXE:-conda}" shell.bash hook)"
    else
        eval "$("${MAMBA_EXE:-$gleaner_program}" shell hook --shell bash)"
    fi
}

# The DEBUG trap, with the last status and the name of the function that the next command runs in.
gleaner_on_command() {
    # shellcheck disable=SC2016
    if [[ $BASH_COMMAND == 'eval "$gleaner_text"' ]]; then return 0; fi
    # Bash also comes here on its way into the ERR trap, and then names the command that has just failed.
    if [ "$1" != 0 ]; then
        if [[ $2 == gleaner_setup && $BASH_COMMAND == "$gleaner_command" ]]; then
            gleaner_is_in_eval=false
            return 0
        fi
        if [[ $BASH_COMMAND == "$gleaner_inner_command" ]]; then return 0; fi
        if [[ $2 == source ]] && gleaner_is_source "$BASH_COMMAND"; then return 0; fi
    fi
    if [[ $2 != gleaner_setup ]]; then
        [[ -z $2 || $2 == gleaner_* ]] || gleaner_inner_command=$BASH_COMMAND
    elif [[ $BASH_SUBSHELL != 0 ]]; then
        gleaner_command=$BASH_COMMAND gleaner_inner_command=''
    elif [[ $gleaner_command == 'eval '* && $gleaner_listing != *[\ \(]"$BASH_COMMAND"* ]]; then
        gleaner_inner_command=$BASH_COMMAND gleaner_is_in_eval=true
    elif [[ $BASH_COMMAND != gleaner_* ]]; then
        gleaner_review "$1"
        gleaner_command=$BASH_COMMAND gleaner_inner_command='' gleaner_is_in_eval=false
        if [ -s "$gleaner_log" ]; then
            IFS='' read -r -d '' gleaner_earlier_output <"$gleaner_log" || :
            : >|"$gleaner_log"
        fi
        # A `set -e` in the setup, or in a file that it has sourced, is not to reach the insides of later commands.
        set +e
        gleaner_provide "$gleaner_command" >/dev/null || :
    fi
    return 0
}

# A function, so that the text sees no arguments and may `return`.
gleaner_setup() {
    eval "$gleaner_text"
}

exec 7>&2
set -o errtrace -o functrace
trap 'gleaner_fail $?' EXIT
trap '{ gleaner_on_error $? "${FUNCNAME[0]-}"; } 2>/dev/null' ERR
trap '{ gleaner_on_command $? "${FUNCNAME[0]-}"; } 2>/dev/null' DEBUG
gleaner_setup >>"$gleaner_log" 2>&1 8<&- 9>&-
gleaner_status=$?
trap - DEBUG ERR
set +o errtrace +o functrace +ex
gleaner_is_in_eval=false
gleaner_review "$gleaner_status"
[ "$gleaner_status" = 0 ] || gleaner_on_error "$gleaner_status" gleaner_setup
trap - EXIT
command -p rm -f "$gleaner_log" "$gleaner_subshell_failure"
# After `set -a` these would reach the command.
unset gleaner_command gleaner_inner_command gleaner_is_in_eval gleaner_earlier_output gleaner_status
exec "$@" <&8 >&9 7>&- 8<&- 9>&-

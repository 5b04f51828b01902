
# Offers each line of stdin that begins with the typed word. Bash replaces only what follows the
# word's last : or =.
_mutex_offer() {
    local typed=$1 offer
    local settled=${typed%"${typed##*[:=]}"}
    while IFS= read -r offer; do
        if [[ $offer == "$typed"* ]]; then
            printf -v offer %q "${offer#"$settled"}"
            COMPREPLY+=("$offer")
        fi
    done
}

# Completes a word of the job, given how many come before it. bash-completion does it best.
_mutex_job() {
    local typed=$1 i
    if declare -F _command_offset >/dev/null; then
        for ((i = 1; i < COMP_CWORD; i++)); do
            [[ ${COMP_WORDS[i]} == -- ]] && break
        done
        _command_offset $((i + 1))
    elif (($2 == 0)) && [[ $typed != */* ]]; then
        _mutex_offer "$typed" < <(compgen -c -- "$typed")
    else
        compopt -o default 2>/dev/null
    fi
}

_mutex_complete() {
    local line=${COMP_LINE:0:COMP_POINT} words store=() command='' typed='' option='' i
    # Bash splits its own list of words at the colons in names and URLs.
    # shellcheck disable=SC2162 # backslashes are the user's quoting
    read -a words <<<"$line"
    if [[ $line != *' ' || $line == *'\ ' ]]; then
        typed=${words[-1]}
        unset 'words[-1]'
    fi
    COMPREPLY=()
    for ((i = 1; i < ${#words[@]}; i++)); do
        case ${words[i]} in
            --) [[ $command == run ]] && { _mutex_job "$typed" $((${#words[@]} - i - 1)); return; } ;;
            --store) store=(--store "${words[++i]}") ;;
            --store=*) store=("${words[i]}") ;;
            -*) ;;
            *) command=${command:-${words[i]}} ;;
        esac
    done
    if [[ $typed == --*=* ]]; then
        option=${typed%%=*} typed=${typed#*=}
    elif [[ ${words[-1]} == -* ]]; then
        option=${words[-1]}
    fi

    case $option in
        --token) _mutex_offer "$typed" < <("$1" status --json "${store[@]}" 2>/dev/null | grep -o '"token":"[0-9a-f-]*' | cut -c10-) ;;
        --owner) _mutex_offer "$typed" < <(cd /proc && printf '%s\n' [0-9]*) ;;
        -c) _mutex_offer "$typed" < <(compgen -c -- "$typed") ;;
        --store) compopt -o dirnames 2>/dev/null ;;
        *)
            # clap's function gets a plain line, since it knows nothing of --option=value.
            local COMP_WORDS=("$1" ${command:+"$command"} ${option:+"$option"} "$typed")
            local COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            if [[ $command == @(|completions|manual) || $typed == -* || $option == @(VALUE_OPTIONS) ]]; then
                _mutex "$1" "$typed" "$option"
            else
                _mutex_offer "$typed" < <("$1" status --names-only "${store[@]}" 2>/dev/null)
                [[ $typed == @(/|./|../)* ]] && COMPREPLY=() && compopt -o default 2>/dev/null
            fi
            ;;
    esac
    return 0
}
complete -F _mutex_complete mutex

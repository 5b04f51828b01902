
# unlock, renew and status take the names of locks in use.
_mutex_with_names() {
    local line=${COMP_LINE:0:COMP_POINT} words store=() command='' typed='' i name
    # Bash splits its own list of words at the colons in names and URLs.
    # shellcheck disable=SC2162 # backslashes are the user's quoting
    read -a words <<<"$line"
    if [[ $line != *' ' || $line == *'\ ' ]]; then
        typed=${words[-1]}
        unset 'words[-1]'
    fi
    for ((i = 1; i < ${#words[@]}; i++)); do
        case ${words[i]} in
            --store) store=(--store "${words[++i]}") ;;
            --store=*) store=("${words[i]}") ;;
            -*) ;;
            *) command=${command:-${words[i]}} ;;
        esac
    done
    if [[ $command != @(unlock|renew|status) || $typed == -* || ${words[-1]} == --@(store|token|ttl) ]]; then
        _mutex "$@"
        return
    fi
    local settled=${typed%"${typed##*[:=]}"}
    COMPREPLY=()
    while IFS= read -r name; do
        if [[ $name == "$typed"* ]]; then
            printf -v name %q "${name#"$settled"}"
            COMPREPLY+=("$name")
        fi
    done < <("$1" status --names-only "${store[@]}" 2>/dev/null)
}
complete -F _mutex_with_names -o bashdefault -o default mutex

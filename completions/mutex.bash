# shellcheck disable=SC2207 # it splits only option names and fixed values
_mutex() {
    local i cur prev opts cmd
    COMPREPLY=()
    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
        cur="$2"
    else
        cur="${COMP_WORDS[COMP_CWORD]}"
    fi
    prev="$3"
    cmd=""
    opts=""

    for i in "${COMP_WORDS[@]:0:COMP_CWORD}"
    do
        case "${cmd},${i}" in
            ",$1")
                cmd="mutex"
                ;;
            mutex,cancel)
                cmd="mutex__subcmd__cancel"
                ;;
            mutex,completions)
                cmd="mutex__subcmd__completions"
                ;;
            mutex,history)
                cmd="mutex__subcmd__history"
                ;;
            mutex,lock)
                cmd="mutex__subcmd__lock"
                ;;
            mutex,manual)
                cmd="mutex__subcmd__manual"
                ;;
            mutex,pause)
                cmd="mutex__subcmd__pause"
                ;;
            mutex,renew)
                cmd="mutex__subcmd__renew"
                ;;
            mutex,resume)
                cmd="mutex__subcmd__resume"
                ;;
            mutex,revision)
                cmd="mutex__subcmd__revision"
                ;;
            mutex,run)
                cmd="mutex__subcmd__run"
                ;;
            mutex,status)
                cmd="mutex__subcmd__status"
                ;;
            mutex,unlock)
                cmd="mutex__subcmd__unlock"
                ;;
            *)
                ;;
        esac
    done

    case "${cmd}" in
        mutex)
            opts="-v -q -h -V --store --verbose --quiet --help --version run lock unlock renew cancel pause resume status history revision completions manual"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 1 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__cancel)
            opts="-v -q -h --name --token --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --token)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__completions)
            opts="-v -q -h --store --verbose --quiet --help bash zsh fish"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__history)
            opts="-n -v -q -h --name --json --succeeded-within --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                -n)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --succeeded-within)
                    COMPREPLY=($(compgen -W "30s 5m 1h 1d" -- "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__lock)
            opts="-w -E -s -v -q -h --name --wait --on-locked --max-queue --priority --replace --shared --slots --any --ttl --min-hold --on-lost --note --if-revision --on-conflict --owner --detach --json --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --wait)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                -w)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --on-locked)
                    COMPREPLY=($(compgen -W "fail succeed" -- "${cur}"))
                    return 0
                    ;;
                -E)
                    COMPREPLY=($(compgen -W "fail succeed" -- "${cur}"))
                    return 0
                    ;;
                --max-queue)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --priority)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --replace)
                    COMPREPLY=($(compgen -W "waiters all" -- "${cur}"))
                    return 0
                    ;;
                --slots)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --any)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --ttl)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --min-hold)
                    COMPREPLY=($(compgen -W "30s 5m 1h 1d" -- "${cur}"))
                    return 0
                    ;;
                --on-lost)
                    COMPREPLY=($(compgen -W "stop continue" -- "${cur}"))
                    return 0
                    ;;
                --note)
                    COMPREPLY=("${cur}")
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o nospace
                    fi
                    return 0
                    ;;
                --if-revision)
                    COMPREPLY=("${cur}")
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o nospace
                    fi
                    return 0
                    ;;
                --on-conflict)
                    COMPREPLY=($(compgen -W "fail skip overwrite" -- "${cur}"))
                    return 0
                    ;;
                --owner)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__manual)
            opts="-v -q -h --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__pause)
            opts="-w -v -q -h --name --note --ttl --wait --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --note)
                    COMPREPLY=("${cur}")
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o nospace
                    fi
                    return 0
                    ;;
                --ttl)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --wait)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                -w)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__renew)
            opts="-v -q -h --name --token --ttl --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --token)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --ttl)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__resume)
            opts="-v -q -h --name --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__revision)
            opts="-v -q -h --name --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__run)
            opts="-w -E -s -c -v -q -h --name --wait --on-locked --max-queue --priority --replace --shared --slots --any --ttl --min-hold --on-lost --note --if-revision --on-conflict --once-per --grace --background --reentrant --token --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --wait)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                -w)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --on-locked)
                    COMPREPLY=($(compgen -W "fail succeed" -- "${cur}"))
                    return 0
                    ;;
                -E)
                    COMPREPLY=($(compgen -W "fail succeed" -- "${cur}"))
                    return 0
                    ;;
                --max-queue)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --priority)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --replace)
                    COMPREPLY=($(compgen -W "waiters all" -- "${cur}"))
                    return 0
                    ;;
                --slots)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --any)
                    COMPREPLY=($(compgen -W "1 2 4 8" -- "${cur}"))
                    return 0
                    ;;
                --ttl)
                    COMPREPLY=($(compgen -W "30s 5m 1h forever" -- "${cur}"))
                    return 0
                    ;;
                --min-hold)
                    COMPREPLY=($(compgen -W "30s 5m 1h 1d" -- "${cur}"))
                    return 0
                    ;;
                --on-lost)
                    COMPREPLY=($(compgen -W "stop continue" -- "${cur}"))
                    return 0
                    ;;
                --note)
                    COMPREPLY=("${cur}")
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o nospace
                    fi
                    return 0
                    ;;
                --if-revision)
                    COMPREPLY=("${cur}")
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o nospace
                    fi
                    return 0
                    ;;
                --on-conflict)
                    COMPREPLY=($(compgen -W "fail skip overwrite" -- "${cur}"))
                    return 0
                    ;;
                --once-per)
                    COMPREPLY=($(compgen -W "15m 1h 1d 1week" -- "${cur}"))
                    return 0
                    ;;
                -c)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --grace)
                    COMPREPLY=($(compgen -W "30s 5m 1h 1d" -- "${cur}"))
                    return 0
                    ;;
                --token)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__status)
            opts="-v -q -h --name --json --check --names-only --prometheus --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
        mutex__subcmd__unlock)
            opts="-v -q -h --name --token --force --store --verbose --quiet --help"
            if [[ ${cur} == -* || ${COMP_CWORD} -eq 2 ]] ; then
                COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
                return 0
            fi
            case "${prev}" in
                --name)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --token)
                    COMPREPLY=($(compgen -f "${cur}"))
                    return 0
                    ;;
                --store)
                    COMPREPLY=()
                    if [[ "${BASH_VERSINFO[0]}" -ge 4 ]]; then
                        compopt -o plusdirs
                    fi
                    return 0
                    ;;
                *)
                    COMPREPLY=()
                    ;;
            esac
            COMPREPLY=( $(compgen -W "${opts}" -- "${cur}") )
            return 0
            ;;
    esac
}

if [[ "${BASH_VERSINFO[0]}" -eq 4 && "${BASH_VERSINFO[1]}" -ge 4 || "${BASH_VERSINFO[0]}" -gt 4 ]]; then
    complete -F _mutex -o nosort -o bashdefault -o default mutex
else
    complete -F _mutex -o bashdefault -o default mutex
fi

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
            if [[ $command == @(|completions|manual) || $typed == -* || $option == @(--any|--grace|--if-revision|--max-queue|--min-hold|--note|--on-conflict|--on-locked|--on-lost|--once-per|--owner|--priority|--replace|--slots|--store|--succeeded-within|--token|--ttl|--wait|-E|-c|-n|-w) ]]; then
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

_mutex_status() {
    local store=${(Q)opt_args[--store]}
    mutex status $1 ${store:+--store=$store} 2>/dev/null
}

_mutex_names() {
    if [[ $PREFIX == (/|./|../)* ]]; then
        _files
    else
        compadd -- ${(f)"$(_mutex_status --names-only)"}
    fi
}

_mutex_tokens() {
    compadd -- $(_mutex_status --json | grep -o '"token":"[0-9a-f-]*' | cut -c10-)
}

_mutex() {
    # The words after -- are a command line of their own.
    local separator=${words[(i)--]}
    if (( separator < CURRENT && ${words[(i)run]} < separator )); then
        shift $separator words
        (( CURRENT -= separator ))
        _normal
        return
    fi


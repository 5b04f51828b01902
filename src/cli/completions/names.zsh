# unlock, renew and status take the names of locks in use.
_mutex_names() {
    local -a names
    local store=${(Q)opt_args[--store]}
    names=(${(f)"$(mutex status --names-only ${store:+--store=$store} 2>/dev/null)"})
    compadd -a names
}

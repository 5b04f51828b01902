
# unlock, renew and status take the names of locks in use.
function __fish_mutex_names
    argparse --ignore-unknown store= -- (commandline -opc) 2>/dev/null
    mutex status --names-only --store=$_flag_store 2>/dev/null
end
complete -c mutex -n "__fish_mutex_using_subcommand unlock renew status" -f -a "(__fish_mutex_names)"


function __fish_mutex_status
    set -l output $argv
    argparse --ignore-unknown store= -- (commandline -opc) 2>/dev/null
    mutex status $output --store=$_flag_store 2>/dev/null
end

function __fish_mutex_names
    __fish_mutex_status --names-only
    if string match -qr '^\.{0,2}/' -- (commandline -ct)
        __fish_complete_path (commandline -ct)
    end
end

function __fish_mutex_tokens
    __fish_mutex_status --json | string match -ar '(?<="token":")[0-9a-f-]+'
end

function __fish_mutex_is_in_job
    __fish_mutex_using_subcommand run; and contains -- -- (commandline -opc)
end

# Completes the words after -- as a command line of their own.
function __fish_mutex_job
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join -- ' ' (string escape -- $words) (commandline -ct))
end

complete -c mutex -f
complete -c mutex -n "not __fish_mutex_needs_command; and not __fish_mutex_using_subcommand completions manual; and not __fish_mutex_is_in_job" -a "(__fish_mutex_names)"
complete -c mutex -n "not __fish_mutex_needs_command; and not __fish_mutex_using_subcommand completions manual" -l name -x -a "(__fish_mutex_names)"
complete -c mutex -n "__fish_mutex_using_subcommand run unlock renew cancel" -l token -x -a "(__fish_mutex_tokens)"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l owner -x -a "(__fish_complete_pids)"
complete -c mutex -n "__fish_mutex_using_subcommand completions" -a "bash zsh fish"
complete -c mutex -n __fish_mutex_is_in_job -a "(__fish_mutex_job)"

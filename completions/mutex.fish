# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_mutex_global_optspecs
    string join \n store= v/verbose q/quiet h/help V/version
end

function __fish_mutex_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_mutex_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_mutex_using_subcommand
    set -l cmd (__fish_mutex_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c mutex -n "__fish_mutex_needs_command" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_needs_command" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_needs_command" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_needs_command" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_needs_command" -s V -l version -d 'Print version'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "run" -d 'Hold a lock while a command runs'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "lock" -d 'Hold a lock until unlock or the end of the calling script, and print its token'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "unlock" -d 'End a hold; with no NAME, all that the caller or the token holds'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "renew" -d 'Give a hold a new time limit'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "status" -d 'Show the holders and waiters of the named locks, or of all'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "revision" -d 'Print a lock\'s revision, for --if-revision'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "completions" -d 'Print the completion script for a shell'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "manual" -d 'Print the man page'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s w -l wait -d 'Queue for this long (30, 90s, 5m, 1h30m), or \'forever\' [default: 0]' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -s E -l on-locked -d 'The exit status when locked out: 75, 0 or CODE [default: fail]' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l ttl -d 'End the hold this long after the grant' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l min-hold -d 'Keep the lock taken until this long after the grant, however soon the work ends' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l slots -d 'Hold together with up to N-1 others; N is at most 256' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l max-queue -d 'Be locked out at once if N others already wait' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l if-revision -d 'Go on only if no exclusive hold came since \'mutex revision\' printed N' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l on-conflict -d 'If one came: exit 65, do nothing and exit 0, or go on [default: fail]' -r -f -a "fail\t''
skip\t''
overwrite\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l note -d 'Shown to those who wait' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l grace -d 'The time between TERM and KILL when the job is stopped [default: 10s]' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -s c -d 'Run this line with /bin/sh' -r -f -a "(__fish_complete_command)"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand run" -s s -l shared -d 'Hold together with other shared holders'
complete -c mutex -n "__fish_mutex_using_subcommand run" -l background -d 'Return once the lock or a place in its queue is taken; the job outlives the caller'
complete -c mutex -n "__fish_mutex_using_subcommand run" -l reentrant -d 'If an enclosing run or a script above holds the lock, run under that hold'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s w -l wait -d 'Queue for this long (30, 90s, 5m, 1h30m), or \'forever\' [default: 0]' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s E -l on-locked -d 'The exit status when locked out: 75, 0 or CODE [default: fail]' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l ttl -d 'End the hold this long after the grant' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l min-hold -d 'Keep the lock taken until this long after the grant, however soon the work ends' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l slots -d 'Hold together with up to N-1 others; N is at most 256' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l max-queue -d 'Be locked out at once if N others already wait' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l if-revision -d 'Go on only if no exclusive hold came since \'mutex revision\' printed N' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l on-conflict -d 'If one came: exit 65, do nothing and exit 0, or go on [default: fail]' -r -f -a "fail\t''
skip\t''
overwrite\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l note -d 'Shown to those who wait' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l owner -d 'Hold until this process ends, in place of the calling script' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s s -l shared -d 'Hold together with other shared holders'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l detach -d 'Hold with no owner, until unlock --token or --ttl'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l json -d 'Print the token, revision, slot and time waited as JSON'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l token -d 'Act on the hold with this token, from any process' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l force -d 'End every hold of the names, whoever has it; a job is stopped first'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l token -d 'Act on the hold with this token, from any process' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l ttl -d 'End the hold this long from now' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand status" -l json -d 'Print JSON'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l check -d 'Print nothing; exit 0 if none has a holder or a waiter, else 75'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l names-only -d 'Print the names alone'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -l store -d 'Where locks are kept: a directory, or a redis:// or etcd:// URL [env: MUTEX_STORE]' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "run" -d 'Hold a lock while a command runs'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "lock" -d 'Hold a lock until unlock or the end of the calling script, and print its token'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "unlock" -d 'End a hold; with no NAME, all that the caller or the token holds'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "renew" -d 'Give a hold a new time limit'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "status" -d 'Show the holders and waiters of the named locks, or of all'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "revision" -d 'Print a lock\'s revision, for --if-revision'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "completions" -d 'Print the completion script for a shell'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "manual" -d 'Print the man page'
complete -c mutex -n "__fish_mutex_using_subcommand help; and not __fish_seen_subcommand_from run lock unlock renew status revision completions manual help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'

# unlock, renew and status take the names of locks in use.
function __fish_mutex_names
    argparse --ignore-unknown store= -- (commandline -opc) 2>/dev/null
    mutex status --names-only --store=$_flag_store 2>/dev/null
end
complete -c mutex -n "__fish_mutex_using_subcommand unlock renew status" -f -a "(__fish_mutex_names)"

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

complete -c mutex -n "__fish_mutex_needs_command" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_needs_command" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_needs_command" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_needs_command" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_needs_command" -s V -l version -d 'Print version'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "run" -d 'Hold a lock while a command runs'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "lock" -d 'Hold a lock until unlock or the end of the calling script, and print its token'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "unlock" -d 'End a hold; with no NAME, all that the caller or the token holds'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "renew" -d 'Give a hold a new time limit'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "cancel" -d 'Withdraw the waiters of a lock, or one of them; holders are left alone'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "pause" -d 'Grant a lock to nobody until resume; holders finish, and waiters keep their places'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "resume" -d 'End a pause'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "status" -d 'Show the holders and waiters of the named locks, or of all; * and ? match names'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "history" -d 'List the recent holds of the named locks, or of all, and how each ended'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "revision" -d 'Print a lock\'s revision, for --if-revision'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "completions" -d 'Print the completion script for a shell'
complete -c mutex -n "__fish_mutex_needs_command" -f -a "manual" -d 'Print the man page'
complete -c mutex -n "__fish_mutex_using_subcommand run" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand run" -s w -l wait -d 'Queue for this long (30, 90s, 5m, 1h30m), or \'forever\' [default: 0]' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -s E -l on-locked -d 'The exit status when locked out: 75, 0 or CODE [default: fail]' -r -f -a "fail\t''
succeed\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l max-queue -d 'Be locked out at once if N others already wait' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l priority -d 'Go before waiters with a lower N, which may be negative [default: 0]' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l replace -d 'Withdraw earlier waiters that gave --replace; \'all\' also stops a job that gave it. Implies --wait forever' -r -f -a "waiters\t''
all\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l slots -d 'Hold together with up to N-1 others; N is at most 256' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l any -d 'Take N of the names, whichever are free first [default: all or none]' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l ttl -d 'End the hold this long after the grant. This stops the job of a run, but not the script of a lock' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l min-hold -d 'Keep the lock taken until this long after the grant, however soon the work ends' -r -f -a "30s\t''
5m\t''
1h\t''
1d\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l on-lost -d 'If the lease on a server is lost: stop the work, or let it run on unlocked [default: stop]' -r -f -a "stop\t''
continue\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l note -d 'Shown to those who wait, and in status and history' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l if-revision -d 'Go on only if no exclusive hold came since \'mutex revision\' printed N' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand run" -l on-conflict -d 'If one came: exit 65, do nothing and exit 0, or go on [default: fail]' -r -f -a "fail\t''
skip\t''
overwrite\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l once-per -d 'Do nothing if such a run has succeeded in this period of the local clock (15m, 1h, 1d, 1week)' -r -f -a "15m\t''
1h\t''
1d\t''
1week\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -s c -d 'Run this line with /bin/sh' -r -f -a "(__fish_complete_command)"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l grace -d 'The time between TERM and KILL when the job is stopped [default: 10s]' -r -f -a "30s\t''
5m\t''
1h\t''
1d\t''"
complete -c mutex -n "__fish_mutex_using_subcommand run" -l token -d 'Run under the hold that mutex lock printed this token for, or exit 77 if it is over' -r
complete -c mutex -n "__fish_mutex_using_subcommand run" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand run" -s s -l shared -d 'Hold together with other shared holders'
complete -c mutex -n "__fish_mutex_using_subcommand run" -l background -d 'Return once the lock or a place in its queue is taken; the job outlives the caller'
complete -c mutex -n "__fish_mutex_using_subcommand run" -l reentrant -d 'If an enclosing run or a script above holds the lock, run under that hold'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand run" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s w -l wait -d 'Queue for this long (30, 90s, 5m, 1h30m), or \'forever\' [default: 0]' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s E -l on-locked -d 'The exit status when locked out: 75, 0 or CODE [default: fail]' -r -f -a "fail\t''
succeed\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l max-queue -d 'Be locked out at once if N others already wait' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l priority -d 'Go before waiters with a lower N, which may be negative [default: 0]' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l replace -d 'Withdraw earlier waiters that gave --replace; \'all\' also stops a job that gave it. Implies --wait forever' -r -f -a "waiters\t''
all\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l slots -d 'Hold together with up to N-1 others; N is at most 256' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l any -d 'Take N of the names, whichever are free first [default: all or none]' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l ttl -d 'End the hold this long after the grant. This stops the job of a run, but not the script of a lock' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l min-hold -d 'Keep the lock taken until this long after the grant, however soon the work ends' -r -f -a "30s\t''
5m\t''
1h\t''
1d\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l on-lost -d 'If the lease on a server is lost: stop the work, or let it run on unlocked [default: stop]' -r -f -a "stop\t''
continue\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l note -d 'Shown to those who wait, and in status and history' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l if-revision -d 'Go on only if no exclusive hold came since \'mutex revision\' printed N' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l on-conflict -d 'If one came: exit 65, do nothing and exit 0, or go on [default: fail]' -r -f -a "fail\t''
skip\t''
overwrite\t''"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l owner -d 'Hold until this process ends, in place of the calling script' -r
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s s -l shared -d 'Hold together with other shared holders'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l detach -d 'Hold with no owner, until unlock --token or --ttl'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -l json -d 'Print the token, names, revision, slot and time waited as JSON'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand lock" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l token -d 'End the hold with this token, from any process; its first 8 characters will do' -r
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -l force -d 'End every hold of the names, whoever has it; a job is stopped first'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand unlock" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l token -d 'Renew the hold with this token, from any process; its first 8 characters will do' -r
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l ttl -d 'End the hold this long from now, which stops the job of a run; or \'forever\'' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand renew" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand renew" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -l token -d 'Withdraw only the waiter with this token, as status shows it' -r
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand cancel" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand pause" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand pause" -l note -d 'Why, for those who are kept out' -r -f
complete -c mutex -n "__fish_mutex_using_subcommand pause" -l ttl -d 'End the pause after this long [default: forever]' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand pause" -s w -l wait -d 'Return once the holders are gone, or with 75 after this long; the pause stands either way' -r -f -a "30s\t''
5m\t''
1h\t''
forever\t''"
complete -c mutex -n "__fish_mutex_using_subcommand pause" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand pause" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand pause" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand pause" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand resume" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand resume" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand resume" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand resume" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand resume" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand status" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand status" -l json -d 'Print JSON'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l check -d 'Print nothing; exit 0 if none is held, paused or waited for, else 75'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l names-only -d 'Print the names alone'
complete -c mutex -n "__fish_mutex_using_subcommand status" -l prometheus -d 'Print metrics in Prometheus\'s text format, with each name\'s last success and outcome'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand status" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand history" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand history" -s n -d 'List the last N holds of each name [default: 20]' -r -f -a "1\t''
2\t''
4\t''
8\t''"
complete -c mutex -n "__fish_mutex_using_subcommand history" -l succeeded-within -d 'Exit 0 if a run of each name succeeded that recently, else 1 with a line on why not' -r -f -a "30s\t''
5m\t''
1h\t''
1d\t''"
complete -c mutex -n "__fish_mutex_using_subcommand history" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand history" -l json -d 'Print JSON'
complete -c mutex -n "__fish_mutex_using_subcommand history" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand history" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand history" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -l name -d 'A lock, even if it looks like a program, a file or another mistake; can be repeated' -r
complete -c mutex -n "__fish_mutex_using_subcommand revision" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand revision" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand completions" -s h -l help -d 'Print help'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -l store -d 'Where locks are kept: a directory, or the URL of a server. Beats MUTEX_STORE and /etc/mutex.conf' -r -f -a "(__fish_complete_directories)"
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s v -l verbose -d 'Report each step, with a timestamp'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s q -l quiet -d 'Say nothing of waiting or of being locked out'
complete -c mutex -n "__fish_mutex_using_subcommand manual" -s h -l help -d 'Print help'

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

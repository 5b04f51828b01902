#!/bin/sh
# job.sh STYLE [ARGUMENT OF `mutex lock` OR `mutex pause`...]: one call of the soak run.
# It writes its start and end to the journal only while it should be holding its lock.

record() {
    echo "$CALL $*" >>journal
}

begin() {
    record start "$GRANT"
    echo working
}

finish() {
    # Ends at once, unless a fault is on its way.
    read -r _
    sleep "$WORK"
    record end
}

# Keeps the status of a call under the lock apart from that of the call that took it.
inner() {
    mutex "$@" || exit 3
}

style=$1
shift
case $style in
Pause)
    mutex pause "$@" && record paused && sleep "${PAUSE:-$WORK}" && record resuming
    shift 2
    until mutex resume "$@"; do sleep 0.1; done
    exit
    ;;
Lock* | Detached | Step) GRANT=$(mutex lock --json "$@") || exit ;;
Child) ;;
*)
    for name in $MUTEX_NAMES; do names=${names:+$names,}\"$name\"; done
    GRANT=$(printf '{"revision":%s,"slot":%s,"names":[%s]}' "$MUTEX_REVISION" "$MUTEX_SLOT" "$names")
    ;;
esac
export GRANT
token=${GRANT#*\"token\":\"}
token=${token%%\"*}

case $style in
RunTidy) trap 'sleep 0.01; record end; exit' TERM ;;
RunDeaf) trap '' TERM ;;
esac

case $style in
RunFailing)
    { sh "$0" Child <&7 & } 7<&0
    exit 4
    ;;
RunUnderTimeout) timeout 600 sh "$0" Child || exit ;;
RunForking | LockForking) sh "$0" Child || exit ;;
Step) inner run --token "$token" --grace 0.03 -- sh "$0" Child ;;
*)
    begin
    case $style in
    *Renewing) inner renew --ttl 1h ;;
    RunReentrant) inner run "$MUTEX_NAME" --reentrant --shared -- true ;;
    esac
    finish
    ;;
esac

case $style in
Lock | LockRenewing | RunUnlocking) inner unlock ;;
Detached | Step) inner unlock --token "$token" ;;
esac

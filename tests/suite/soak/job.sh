#!/bin/sh
# job.sh STYLE [ARGUMENT OF `mutex lock`...]: one holder of the soak run.
# It writes to the journal only while it should be holding its lock.

record() {
    echo "$CALL $*" >>journal
}

begin() {
    record start "$grant"
    echo working
}

finish() {
    # Ends at once, unless a fault is on its way.
    read -r _
    sleep "$PAUSE"
    record end
}

# Keeps the status of a call under the lock apart from that of the call that took it.
inner() {
    mutex "$@" || exit 3
}

style=$1
shift
case $style in
Lock* | Detached) grant=$(mutex lock --json "$@") || exit ;;
*) grant="{\"revision\":$MUTEX_REVISION,\"slot\":$MUTEX_SLOT}" ;;
esac

case $style in
RunTidy) trap 'sleep 0.01; record end; exit' TERM ;;
RunDeaf) trap '' TERM ;;
esac

begin
case $style in
*Renewing) inner renew --ttl 1h ;;
RunNested) inner run "$MUTEX_NAME" --reentrant --shared -- true ;;
esac

case $style in
RunForking) (finish) ;;
*) finish ;;
esac

case $style in
Lock | LockRenewing | RunUnlocking) inner unlock ;;
Detached)
    token=${grant#*\"token\":\"}
    inner unlock --token "${token%%\"*}"
    ;;
esac

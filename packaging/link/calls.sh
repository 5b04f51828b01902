#!/bin/sh
# The calls whose start-up packaging/order makes fast, the most important first.
# Arguments: the binary, an empty directory, and the URLs of servers.
set -eu
mutex=$1 dir=$2
shift 2
export MUTEX_STORE="$dir/store"

free_lock() {
  "$mutex" run job -- /bin/true
  "$mutex" run job -q --wait forever -- true
  "$mutex" run job --store "$MUTEX_STORE" --wait 10m --ttl 1h --note text -- true
}

hand_off() {
  for _ in 1 2 3 4; do
    "$mutex" run job --wait forever -- sleep 0.3 &
  done
  wait
}

lock_and_unlock() {
  "$mutex" lock job >/dev/null
  "$mutex" unlock
  token=$("$mutex" lock job --wait 10m)
  "$mutex" unlock job --token "$token"
}

free_lock
lock_and_unlock
hand_off
"$mutex" run job --shared -- true
"$mutex" run job --slots 4 -- true
"$mutex" run "$dir/file" -- true

for MUTEX_STORE; do
  # A server that has just started may grant nothing for a while.
  "$mutex" run job --wait 1m -- true
  free_lock
  hand_off
done

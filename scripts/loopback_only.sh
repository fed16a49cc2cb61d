#!/bin/sh
# Runs a command where only loopback exists, so that no test can reach another host.
# Where the system has no network namespaces to give, runs it as it is.
if unshare --map-root-user --net ip link set lo up 2>/dev/null; then
  exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"

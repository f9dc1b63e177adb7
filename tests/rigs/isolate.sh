#!/bin/bash
# isolate.sh COMMAND...: run COMMAND in new network and host-name namespaces in
# which only loopback exists. Start the rigs, run the tests and stop the
# rigs under one call; separate calls cannot see each other's ports.
set -euo pipefail

# The second address is for Slurm: it resolves names with AI_ADDRCONFIG, which
# finds nothing while 127.0.0.1 is the only IPv4 address.
exec unshare --net --uts bash -euc '
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo
    hostname localhost
    exec "$@"' isolate "${@:?usage: isolate.sh COMMAND...}"

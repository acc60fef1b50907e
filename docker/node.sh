#!/bin/sh
# Usage: node.sh KEYS. Lets mpirun start ranks here. KEYS is a folder that only the job's nodes share.
set -eu

keys=$1
# The first node to start makes the keys, so that no image holds any.
(
    flock 9
    for name in host user; do
        [ -f "$keys/$name" ] || ssh-keygen -q -t ed25519 -N '' -f "$keys/$name"
    done
    echo "* $(cat "$keys/host.pub")" > "$keys/known_hosts"
    printf '%s\n' 'Port 2222' "IdentityFile $keys/user" "UserKnownHostsFile $keys/known_hosts" > "$keys/ssh_config"
) 9> "$keys/lock"

exec /usr/sbin/sshd -D -e -f /dev/null -p 2222 -h "$keys/host" \
    -o "AuthorizedKeysFile $keys/user.pub" -o 'AuthenticationMethods publickey' \
    -o 'PidFile none' -o "SetEnv PATH=$PATH"

#!/bin/bash
# A throw-away sshd on loopback with its own keys: install | start DIR | stop DIR
#
# Connect with: ssh -F DIR/ssh_config cluster
# Remote commands first source DIR/remote.sh (empty at the start), where a test
# can point the "remote" side at a scheduler rig:
#   cat SLURM_DIR/env.sh >>DIR/remote.sh
#
#   SSHD_TEST_PORT  port to listen on (12222)
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

do_install() { apt_install openssh-server openssh-client; }

do_start() {
    local port=${SSHD_TEST_PORT:-12222}
    mkdir -p /run/sshd home
    : >remote.sh
    ssh-keygen -q -t ed25519 -N '' -C host -f host_key
    ssh-keygen -q -t ed25519 -N '' -C client -f client_key
    echo "[127.0.0.1]:$port $(cat host_key.pub)" >known_hosts

    # StrictModes would reject a key file anywhere below /tmp. The private HOME
    # keeps the real account's start-up files out of the tests.
    cat >sshd_config <<CONF
ListenAddress 127.0.0.1:$port
HostKey $DIR/host_key
PidFile none
AuthorizedKeysFile $DIR/client_key.pub
AuthenticationMethods publickey
StrictModes no
DisableForwarding yes
PermitUserRC no
SetEnv HOME=$DIR/home
Subsystem sftp internal-sftp
CONF
    # Debian's bash reads ~/.bashrc when sshd starts it for a command.
    echo "cd && . $DIR/remote.sh" >home/.bashrc
    cat >ssh_config <<CONF
Host cluster
    HostName 127.0.0.1
    Port $port
    IdentityFile $DIR/client_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile $DIR/known_hosts
    StrictHostKeyChecking yes
    BatchMode yes
CONF
    echo "export SSHD_TEST_CONFIG=$DIR/ssh_config" >env.sh

    spawn sshd /usr/sbin/sshd -D -e -f "$DIR/sshd_config"
    await ssh -F ssh_config cluster true
}

main "$@"

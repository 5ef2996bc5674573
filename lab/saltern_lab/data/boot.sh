# Boot a host, from inside its own network, mount, cgroup and PID namespaces.
# Usage: boot.sh NAME DIRECTORY DEBIAN NSPAWN_OPTION...
set -eu
name=$1 directory=$2 debian=$3
shift 3

# Whatever this machine's cgroup layout and init, nspawn sees plain cgroup v2 and no init.
mount -t tmpfs tmpfs /run
umount --lazy /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup

# Volatile, so that no host waits for the whole machine's disk: the page cache outlasts a host's
# power cut anyway. containerd gets a plain directory, as its overlays cannot be on another one.
cd "$directory"
rm -rf work
mkdir -p lower work root containerd
mount --bind "$debian" lower
mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work,volatile root

# nspawn exits with 133 when the host asks to reboot.
status=133
while [ "$status" = 133 ]; do
    status=0
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --boot --directory="$directory/root" \
        --machine="$name" --uuid="$(cat root/etc/machine-id)" \
        --register=no --keep-unit --console=read-only \
        --link-journal=no --resolv-conf=off --timezone=off \
        --network-namespace-path=/proc/self/ns/net \
        --capability=all --drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE,CAP_SYS_RAWIO \
        --system-call-filter='@keyring bpf' \
        --bind="$directory/containerd:/var/lib/containerd" "$@" || status=$?
done

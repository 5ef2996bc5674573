# Connect a new network namespace to the lab's bridge, then run COMMAND in it.
# Usage: plug-in.sh BRIDGE_PID PORT MAC ADDRESS/LENGTH GATEWAY COMMAND...
set -eu
bridge_pid=$1 port=$2 mac=$3 address=$4 gateway=$5
shift 5

# Duplicate address detection would keep an IPv6 address unusable while the host boots.
case $address in *:*) flags=nodad ;; *) flags= ;; esac

ip link set lo up
ip link add eth0 address "$mac" type veth peer name "$port" netns "$bridge_pid"
nsenter --target="$bridge_pid" --net ip link set "$port" master switch up
ip address add "$address" dev eth0 $flags
ip link set eth0 up
ip route add default via "$gateway"
exec "$@"

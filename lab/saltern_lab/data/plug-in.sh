# Connect a new network namespace to the lab's bridge, then run COMMAND in it.
# Usage: plug-in.sh BRIDGE_PID PORT MAC 'ADDRESS/LENGTH...' 'GATEWAY...' COMMAND...
set -eu
bridge_pid=$1 port=$2 mac=$3 addresses=$4 gateways=$5
shift 5

ip link set lo up
ip link add eth0 address "$mac" type veth peer name "$port" netns "$bridge_pid"
nsenter --target="$bridge_pid" --net ip link set "$port" master switch up
for address in $addresses; do
    # Duplicate address detection would keep an IPv6 address unusable while the host boots.
    case $address in *:*) flags=nodad ;; *) flags= ;; esac
    ip address add "$address" dev eth0 $flags
done
ip link set eth0 up
for gateway in $gateways; do
    ip route add default via "$gateway"
done
exec "$@"

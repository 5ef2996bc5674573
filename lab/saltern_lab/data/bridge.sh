# Set up the lab's own network namespace. Usage: bridge.sh ADDRESS/LENGTH...
set -eu

echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables
ip link set lo up
ip link add switch address 02:00:00:00:00:01 type bridge
for address; do
    # With no route onwards, forwarding only turns a silent drop into a prompt "unreachable".
    case $address in
        *:*)
            echo 0 > /proc/sys/net/bridge/bridge-nf-call-ip6tables
            echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
            echo 0 > /proc/sys/net/ipv6/icmp/ratelimit
            echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
            echo 0 > /proc/sys/net/ipv6/conf/switch/accept_dad
            ;;
        *)
            echo 1 > /proc/sys/net/ipv4/ip_forward
            echo 0 > /proc/sys/net/ipv4/icmp_ratemask
            ;;
    esac
    ip address add "$address" dev switch
done
ip link set switch up

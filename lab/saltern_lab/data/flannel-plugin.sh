#!/bin/sh
# A stand-in for the IPv6 support of flannel's CNI plugin. The real release 0.9.0, which has none,
# follows this script's last line, and does the work.
set -eu
real=/var/lib/cni/flannel-plugin
if [ ! -x $real ]; then
    mkdir -p /var/lib/cni
    tail -n +"$(($(grep -an -m1 '^exit$' "$0" | cut -d: -f1) + 1))" "$0" > $real.$$
    chmod +x $real.$$
    mv $real.$$ $real
fi
[ ! -f /run/flannel/subnet.env ] || . /run/flannel/subnet.env
[ -n "${FLANNEL_IPV6_SUBNET-}" ] || exec $real

if [ -n "${FLANNEL_SUBNET-}" ]; then
    subnet=${FLANNEL_IPV6_SUBNET%1/*}0/${FLANNEL_IPV6_SUBNET#*/}
    more='"ipam":{"ranges":[[{"subnet":"'$subnet'"}]],"routes":[{"dst":"'$FLANNEL_IPV6_NETWORK'"}]}'
else
    sed s/_IPV6// /run/flannel/subnet.env > /run/flannel/ipv6.$$
    mv /run/flannel/ipv6.$$ /run/flannel/ipv6.env
    more='"subnetFile":"/run/flannel/ipv6.env"'
fi
sed "1s|{|{$more,|" | $real
exit

"""The lab's addresses and names, in either family."""

from ipaddress import ip_address, ip_network

import pytest

from saltern import config
from saltern_lab import layout
from saltern_lab.options import Options


@pytest.mark.parametrize(("ipv6", "network"), [(False, "192.0.2.0/24"), (True, "2001:db8::/64")])
def test_every_name_is_in_the_hosts_network(ipv6, network):
    options = Options(site=True, ipv6=ipv6)
    lines = layout.etc_hosts(options.subnet).splitlines()
    names = {name: address for address, name in map(str.split, lines) if name != "localhost"}
    assert options.hosts.items() <= names.items()
    assert all(ip_address(address) in ip_network(network) for address in names.values())
    assert not {layout.PROXIED_MIRROR_NAME, layout.PROXIED_REGISTRY_NAME} & names.keys()


def test_the_ipv6_pillar_is_valid():
    assert config.load(layout.cluster(layout.IPV6)).nodes["m1"].address == "2001:db8::11"

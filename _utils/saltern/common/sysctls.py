"""The kernel settings that Saltern gives a node, and observes there."""

IPV4_SYSCTLS = {"net.bridge.bridge-nf-call-iptables": 1, "net.ipv4.ip_forward": 1}
# All that the Pod network may rely on.
SYSCTLS = {
    **IPV4_SYSCTLS,
    "net.bridge.bridge-nf-call-ip6tables": 1,
    "net.ipv6.conf.all.forwarding": 1,
}


def accept_ra(interface: str) -> str:
    """In a sysctl's name, a slash stands for a dot."""
    return f"net.ipv6.conf.{interface.replace('.', '/')}.accept_ra"

# What differs between the hosts that Saltern supports. Any other host is refused.

# By Salt's `os` grain.
systems:
  Debian: &debian
    oldest: '12'
    packages:
      # Held, so that no upgrade restarts them outside a flow.
      proxy: [haproxy]
      runtime: [containerd, runc]
      tools: [conntrack, iproute2, iptables, kmod, nftables]
      virtual_ip: [curl, keepalived]
    needrestart: /etc/needrestart/conf.d/saltern.conf
  Ubuntu:
    <<: *debian
    oldest: '22.04'

# From Salt's `cpuarch` grain to the name in download URLs.
architectures:
  x86_64: amd64
  aarch64: arm64

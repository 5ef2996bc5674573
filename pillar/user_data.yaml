# Read only by `salt-run saltern.user_data`. None of this is recorded or sent to a node.
user_data:
  # The name or address at which a new host reaches the Salt master. With null, it is the master's
  # `interface`, or else the address of the node that the master runs on.
  master: null
  # Public keys for the image's default user, each as in its .pub file.
  ssh_keys: []
  # The most disk that the journal takes: a number with K, M, G or T.
  journal_size: 1G
  # 'URL SUITE COMPONENT' of an apt repository with salt-minion. With null, the image must have the
  # package, or a source for it.
  salt_repository: null
  # The ASCII-armored public key that signs that repository.
  salt_repository_key: null
  # The release that apt is pinned to, such as '3006' or '3006.9'. With null, it takes the newest.
  salt_version: null
  # For static addresses: ADDRESS/PREFIX -> {interface, gateway, nameservers, search}. A node takes
  # the narrowest subnet that holds its address.
  subnets: {}

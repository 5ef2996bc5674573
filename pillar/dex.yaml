# Dex runs when it has a connector or a static user.
dex:
  image: ghcr.io/dexidp/dex:v2.45.1
  node_port: 32000
  # The public client that kubectl logs in with.
  client_id: kubernetes
  # Dex's own `connectors`, passed through. Each needs type, id and name.
  connectors: []
  # Dex's own `staticClients`, passed through.
  clients: []
  # Each is {email, username, hash (bcrypt)}, and may have user_id and groups.
  static_users: []
  # Group -> the ClusterRoles that it is bound to.
  groups: {}

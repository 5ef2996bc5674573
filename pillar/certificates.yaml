certificates:
  # Lifetime of a node's certificate.
  days: 365
  # Update renews a certificate that has fewer days left than this.
  renew_days: 30
  # Lifetime of a CA.
  authority_days: 3650

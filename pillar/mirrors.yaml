# HOST[:PORT][/PATH] that replaces the registry host of every image.
registry: null

downloads:
  # An http, https, salt or file URL. https://HOST/PATH is then fetched from MIRROR/HOST/PATH.
  mirror: null
  # HOST/PATH -> SHA-256. A download that is not pinned here is checked against its project's
  # own checksum file.
  checksums: {}
  # Accepts a download over plain http whose checksum is not pinned above.
  allow_unverified: false

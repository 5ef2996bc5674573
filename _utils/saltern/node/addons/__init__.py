"""The site's own add-ons: manifests and helm charts, as an admin node applies them."""

"""Stand-ins for flanneld and Dex. They run inside the lab's images, which do not hold Saltern."""

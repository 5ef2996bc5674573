# Unpack image archives into STORE with the hosts' containerd, in throwaway namespaces.
# Usage: import-images.sh DEBIAN STORE ARCHIVE...
set -eu
debian=$1 store=$2
shift 2

mount --bind -o ro "$debian" "$debian"
mount -t proc proc "$debian/proc"
mount -t tmpfs tmpfs "$debian/run"
mount -t tmpfs tmpfs "$debian/tmp"
mount --bind "$store" "$debian/mnt"
cat > "$debian/run/import.toml" <<END
version = 2
root = "/mnt"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END

chroot "$debian" containerd --config /run/import.toml --log-level fatal &
until [ -S "$debian/run/containerd/containerd.sock" ]; do
    kill -0 $!
    sleep 0.1
done
for archive; do
    echo "Importing $archive"
    chroot "$debian" ctr --namespace k8s.io images import - < "$archive"
done
kill $!
wait

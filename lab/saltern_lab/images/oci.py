"""OCI image archives whose bytes depend only on the files that go in."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

MEDIA = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644
    capabilities: bytes = b""


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Directory:
    mode: int = 0o755


Entry = File | Link | Directory


def tar(entries: Mapping[str, Entry]) -> bytes:
    """Owned by root, dated 1970, with every parent directory."""
    parents = {str(parent) for name in entries for parent in PurePosixPath(name).parents} - {"."}
    everything: dict[str, Entry] = {**dict.fromkeys(parents, Directory()), **entries}
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, entry in sorted(everything.items()):
            header, content = tarfile.TarInfo(name), None
            if isinstance(entry, Link):
                header.type, header.linkname = tarfile.SYMTYPE, entry.target
            elif isinstance(entry, Directory):
                header.type, header.mode = tarfile.DIRTYPE, entry.mode
            else:
                header.size, header.mode = len(entry.content), entry.mode
                content = io.BytesIO(entry.content)
                if entry.capabilities:
                    value = entry.capabilities.decode(errors="surrogateescape")
                    header.pax_headers = {"SCHILY.xattr.security.capability": value}
            archive.addfile(header, content)
    return output.getvalue()


def write_archive(
    path: Path, name: str, layers: Sequence[bytes], settings: Mapping[str, object]
) -> None:
    """Layers stay uncompressed: every host unpacks them, and none downloads them."""
    files = {"oci-layout": File(_json({"imageLayoutVersion": "1.0.0"}))}

    def store(kind: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = File(content)
        return {"mediaType": f"{MEDIA}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    stored = [store("layer.v1.tar", layer) for layer in layers]
    config = {
        "os": "linux",
        "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Env": [f"PATH={PATH}"], **settings},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA}.manifest.v1+json",
        "config": store("config.v1+json", _json(config)),
        "layers": stored,
    }
    image = store("manifest.v1+json", _json(manifest))
    image["annotations"] = {"io.containerd.image.name": full_name(name)}
    files["index.json"] = File(_json({"schemaVersion": 2, "manifests": [image]}))
    path.write_bytes(tar(files))


def full_name(name: str) -> str:
    """The name under which containerd looks for the image that a Pod calls `name`."""
    first, slash, _ = name.partition("/")
    if not slash:
        name = f"docker.io/library/{name}"
    elif "." not in first and ":" not in first and first != "localhost":
        name = f"docker.io/{name}"
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()

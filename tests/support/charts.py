"""The chart in `chart/`, which has hooks and a CRD."""

import functools
import io
import tarfile
from pathlib import Path

SOURCE = Path(__file__).parent / "chart"


@functools.cache
def archive(version):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for path in sorted(SOURCE.rglob("*.yaml")):
            content = path.read_bytes().replace(b"VERSION", version.encode())
            member = tarfile.TarInfo(f"web/{path.relative_to(SOURCE)}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()

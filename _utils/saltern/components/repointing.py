"""Change which nodes and keys a recorded spec has, and leave the rest of its text as it is.

The templates that a spec came from may have gone with an earlier release of Saltern, so the parts
that have those are copied into it from a spec that was rendered today.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from saltern.common import paths
from saltern.components.spec import Spec

_KEYRING_FILES = re.compile(
    rf"{paths.CONFIG}/\w+/([\w-]*ca\.(crt|key)|service-account\.key|encryption\.yaml)"
)


def rekeyed(recorded: Spec, rendered: Spec) -> Spec:
    """Copy the files that hold nothing but a part of the keyring."""
    files = {
        path: file
        for path, file in rendered.files.items()
        if path == paths.GENERATION or (path in recorded.files and _KEYRING_FILES.fullmatch(path))
    }
    return replace(recorded, files={**recorded.files, **files})


def without_keys(spec: Spec) -> Spec:
    files = {path: it for path, it in spec.files.items() if not _KEYRING_FILES.fullmatch(path)}
    return replace(spec, files=files)


def copying(pattern: str, *shown: str) -> Callable[[Spec, Spec], Spec]:
    """A `repoint` that copies each match of `pattern`, and these keys of `shown`."""
    compiled = re.compile(f"({pattern})")

    def repoint(recorded: Spec, rendered: Spec) -> Spec:
        if recorded == rendered:
            return recorded
        files = dict(recorded.files)
        for path in files.keys() & rendered.files.keys():
            old, new = (compiled.split(spec.files[path].text) for spec in (recorded, rendered))
            if len(old) != len(new):
                return rendered  # there is no one place for each match
            old[1::2] = new[1::2]
            files[path] = replace(files[path], text="".join(old))
        copied = {key: rendered.shown[key] for key in shown if key in rendered.shown}
        return replace(recorded, files=files, shown={**recorded.shown, **copied})

    return repoint

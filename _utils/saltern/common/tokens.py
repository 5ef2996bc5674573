"""Reading service-account tokens. Nothing here verifies one."""

import base64
import json


def key_id(token: str) -> str | None:
    """The key that has signed it, or None if this is no service account's token."""
    try:
        header, claims = (
            json.loads(base64.urlsafe_b64decode(f"{part}==")) for part in token.split(".")[:2]
        )
        is_ours = claims["sub"].startswith("system:serviceaccount:")
        return str(header.get("kid", "")) if is_ours else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None

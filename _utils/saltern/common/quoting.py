"""JSON that readers of YAML and TOML take for the same data."""

import json
import re
from typing import Any

# They refuse these characters, or take them for line breaks.
_UNSAFE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def to_json(data: object, **options: Any) -> str:
    """Other characters stay as they are: neither reader joins the two escapes of an emoji."""
    text = json.dumps(data, ensure_ascii=False, **options)
    return _UNSAFE.sub(lambda unsafe: f"\\u{ord(unsafe[0]):04x}", text)

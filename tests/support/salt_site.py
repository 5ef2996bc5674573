"""What a site has of its own on a minion, for tests that it survives."""

from pathlib import Path


def write_site(root, minion):
    """An environment whose top file alone matches the minion, with a module and a grain."""
    files = {
        "top.sls": f"prod:\n  {minion}: [site]\n",
        "site.sls": "The site's own state:\n  test.nop: []\n",
        "_modules/inventory.py": "def owner():\n    return 'platform'\n",
        "_grains/rack.py": "def rack():\n    return {'rack': 'r1'}\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def site_code(minion):
    synced = Path(minion.config["extension_modules"])
    return [(synced / name).exists() for name in ("modules/inventory.py", "grains/rack.py")]

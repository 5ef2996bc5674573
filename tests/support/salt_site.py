"""What a site's minions have of their own, and what they lack."""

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


def without_entry_point(directory):
    """Variables for a process of this Python that is to be as if Saltern were not installed."""
    (directory / "saltern-0.dist-info").mkdir()
    (directory / "saltern-0.dist-info/METADATA").write_text("Name: saltern\nVersion: 0\n")
    return {"PYTHONPATH": str(directory)}


class Fleets:
    """Several clusters' stand-in hosts, as the minions of one master."""

    def __init__(self, fleets):
        self._fleets, self.log = fleets, []

    def call(self, calls, timeout):
        replies = {}
        for fleet in self._fleets:
            replies |= fleet.call({it: calls[it] for it in calls if it in fleet.hosts}, timeout)
        return replies

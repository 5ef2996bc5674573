"""A kubeconfig for people. It logs in through Dex, so it holds no secret."""

import base64

import yaml

from saltern.commands import orchestrate
from saltern.components import addon_values
from saltern.errors import SalternError
from saltern.model import Cluster, dex_enabled, https_url
from saltern.record.contents import Record


def for_login(record: Record) -> str:
    """From the settings that the cluster runs with, and not from pending edits to the pillar."""
    state = record.state
    nodes = {name: entry.node for name, entry in state.nodes.items()}
    cluster = Cluster(state.name, nodes, state.settings, options={})
    if not dex_enabled(cluster.settings):
        raise SalternError(
            f"Cluster {state.name} has no Dex to log in to. Add a connector or a static user under "
            f"`dex` in the pillar, then run:\n  {orchestrate('update')}"
        )
    ca = record.keyring.authorities["kubernetes"].certificate
    trusted = base64.b64encode(ca.encode()).decode()
    server = https_url(cluster.external_name, cluster.settings["api"]["port"])
    login = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "installHint": "Logging in needs the kubelogin plugin: kubectl krew install oidc-login",
        "command": "kubectl",
        "args": [
            "oidc-login",
            "get-token",
            f"--oidc-issuer-url={addon_values.dex_issuer(cluster)}",
            f"--oidc-client-id={cluster.settings['dex']['client_id']}",
            *(f"--oidc-extra-scope={scope}" for scope in ("email", "groups", "offline_access")),
            f"--certificate-authority-data={trusted}",
        ],
    }
    name, user = state.name, f"{state.name}-oidc"
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": name, "cluster": {"server": server, "certificate-authority-data": trusted}}
            ],
            "users": [{"name": user, "user": {"exec": login}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
            "current-context": name,
        },
        sort_keys=False,
    )

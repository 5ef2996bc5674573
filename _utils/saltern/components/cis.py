"""What `profile: cis` changes. Saltern's defaults pass the benchmark's other scored checks."""

from saltern.common.model import Settings, is_cis

ETCD_USER = "etcd"
API_FLAGS = {"audit-log-maxage": "30", "service-account-extend-token-expiration": "false"}
# Who did what, and never a body, which may be a Secret. Leases and probes would drown the rest.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*"]},
        {
            "level": "None",
            "verbs": ["get", "update"],
            "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}],
        },
        {"level": "Metadata"},
    ],
}


def file_mode(settings: Settings) -> str:
    """The mode of a unit file, and of the kubelet's configuration."""
    return "0600" if is_cis(settings) else "0644"


def shown(settings: Settings) -> dict[str, str]:
    return {"profile": "cis"} if is_cis(settings) else {}

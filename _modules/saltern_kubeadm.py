"""What ``saltern.discover`` and an adoption ask of a host that kubeadm has set up."""

import base64
import json
from typing import Any

from salt.exceptions import CommandExecutionError

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import encryption, errors
from saltern.common.deadline import Deadline
from saltern.node.host import kubeadm
from saltern.node.kube import kubeadm as in_cluster

_API_TIMEOUT = 30


def host() -> kubeadm.Description:
    """Describe this host's static Pods, kubelet and certificates. No secret is among them."""
    with errors.raised_as(CommandExecutionError):
        return kubeadm.describe()


def cluster() -> dict[str, Any]:
    """On a control-plane node, describe the cluster's Nodes, endpoint, kube-proxy and CoreDNS."""
    with errors.raised_as(CommandExecutionError):
        return dict(in_cluster.describe(Deadline(_API_TIMEOUT)))


def keys(reader: str) -> str:
    """Return the cluster's private keys, encrypted to the public key ``reader``."""
    with errors.raised_as(CommandExecutionError):
        secret = json.dumps(kubeadm.keys()).encode()
    return base64.b64encode(encryption.encrypt(reader, secret)).decode()

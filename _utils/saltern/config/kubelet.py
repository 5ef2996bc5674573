"""The `kubelet` section, of the cluster or of a pool."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import flags
from saltern.config import extra_args, files, formats, reserved, values

# Those of KubeletConfiguration in Kubernetes 1.34. The kubelet ignores any other, and starts.
FIELDS = frozenset(
    re.findall(
        r"\w+",
        """
        address allowedUnsafeSysctls apiVersion authentication authorization cgroupDriver cgroupRoot
        cgroupsPerQOS clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy
        containerLogMaxFiles containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval
        containerRuntimeEndpoint contentType cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy
        cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff enableContentionProfiling
        enableControllerAttachDetach enableDebugFlagsHandler enableDebuggingHandlers
        enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
        enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod
        evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod
        failCgroupV1 failSwapOn featureGates fileCheckFrequency hairpinMode healthzBindAddress
        healthzPort httpCheckFrequency imageGCHighThresholdPercent imageGCLowThresholdPercent
        imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy
        imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kind
        kubeAPIBurst kubeAPIQPS kubeReserved kubeReservedCgroup kubeletCgroups
        localStorageCapacityIsolation logging makeIPTablesUtilChains maxOpenFiles
        maxParallelImagePulls maxPods memoryManagerPolicy memorySwap memoryThrottlingFactor
        mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages
        nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir
        podPidsLimit podsPerCore port preloadedImagesVerificationAllowlist protectKernelDefaults
        providerID qosReserved readOnlyPort registerNode registerWithTaints registryBurst
        registryPullQPS reservedMemory reservedSystemCPUs resolvConf rotateCertificates runOnce
        runtimeRequestTimeout seccompDefault serializeImagePulls serverTLSBootstrap
        showHiddenMetricsForVersion shutdownGracePeriod shutdownGracePeriodByPodPriority
        shutdownGracePeriodCriticalPods singleProcessOOMKill staticPodPath staticPodURL
        staticPodURLHeader streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved
        systemReservedCgroup tlsCertFile tlsCipherSuites tlsMinVersion tlsPrivateKeyFile
        topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope tracing
        userNamespaces volumePluginDir volumeStatsAggPeriod
        """,
    )
)
_RESERVED: reserved.Table = {
    ("apiVersion",): reserved.Only("kubelet.config.k8s.io/v1beta1"),
    ("kind",): reserved.Only("KubeletConfiguration"),
    ("authentication", "anonymous", "enabled"): reserved.Only(False),
    ("authentication", "webhook", "enabled"): reserved.Only(True),
    ("authorization", "mode"): reserved.Only("Webhook"),
    ("cgroupDriver",): reserved.Only("systemd"),
    # Saltern issues the certificates that these would ask for.
    ("rotateCertificates",): reserved.Only(False),
    ("serverTLSBootstrap",): reserved.Only(False),
    ("registerNode",): reserved.Only(True),
    ("clusterDomain",): "kubernetes.dns_domain",
    ("registerWithTaints",): "`taints`",
    ("authentication", "x509"): None,
    **{(name,): None for name in ("tlsCertFile", "tlsPrivateKeyFile", "containerRuntimeEndpoint")},
    **{(name,): None for name in ("port", "healthzPort", "healthzBindAddress")},
}
_TYPO = 0.85  # how like a known field an unknown one has to be


def _config(key: str, value: object) -> dict[str, Any]:
    config = formats.plain_mapping(key, value)
    problems = values.Problems(reserved.problems(key, config, _RESERVED))
    by_folded = {name.lower(): name for name in FIELDS}
    for name in sorted(config.keys() - FIELDS):
        for close in difflib.get_close_matches(name[:80].lower(), by_folded, 1, _TYPO):
            field = values.child(key, name)
            problems.append(
                f"{field}: the kubelet would ignore it. Did you mean '{by_folded[close]}'?"
            )
    problems.raise_any()
    return config


READERS: Mapping[str, values.Reader[Any]] = {
    "config": _config,
    "extra_args": extra_args.reader("kubelet"),
    "files": files.read,
}


def obstacles(key: str, kubelet: flags.Section) -> Iterator[str]:
    config = {name.lower(): name for name, value in kubelet["config"].items() if value is not None}
    for flag, value in kubelet["extra_args"].items():
        # Feature gates are the one flag that the kubelet merges with its configuration.
        field = config.get(flag.replace("-", "")) if flag != "feature-gates" else None
        if (
            field
            and value is not None
            and str(value).lower() != str(kubelet["config"][field]).lower()
        ):
            yield f"{key}.extra_args.{flag}: would override config.{field}. Keep one."
    soft, periods = (kubelet["config"].get(f"evictionSoft{end}") for end in ("", "GracePeriod"))
    if isinstance(soft, dict) and not (isinstance(periods, dict) and periods.keys() >= soft.keys()):
        yield f"{key}.config.evictionSoft: each signal needs an evictionSoftGracePeriod too."


def warnings(key: str, kubelet: flags.Section) -> Iterator[str]:
    for name in sorted(kubelet["config"].keys() - FIELDS):
        field = values.child(f"{key}.config", name)
        yield f"{field}: is unknown to Saltern. The kubelet ignores unknown fields."

# Prometheus rules for `salt-run saltern.status --out=prometheus`, run every minute or two.
groups:
  - name: saltern
    rules:
      - alert: SalternEtcdNoLeader
        expr: saltern_status_timestamp_seconds unless saltern_etcd_has_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: etcd of {{ $labels.cluster }} has no leader, or no member answers.

      - alert: SalternEtcdMemberDown
        expr: >-
          saltern_etcd_member_healthy == 0 unless on (cluster, member)
          label_replace(saltern_node_in_maintenance == 1, "member", "$1", "node", "(.*)")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The etcd member on {{ $labels.member }} is down.

      # From `scrape.yaml`, so it also fires while the Salt master is down.
      - alert: SalternEtcdUnreachable
        expr: up{job="saltern", daemon="etcd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the etcd member at {{ $labels.instance }}.

      - alert: SalternEtcdNearlyFull
        expr: saltern_etcd_member_size_bytes > ignoring (member) group_left saltern_etcd_quota_bytes * 0.85
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The etcd member on {{ $labels.member }} is at over 85% of its quota.

      # This covers every error of status, and a status that could not run.
      - alert: SalternUnhealthy
        expr: saltern_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Run `salt-run saltern.status`. It names each problem and its fix.

      - alert: SalternFlowUnfinished
        expr: saltern_unfinished_flows > 0 and saltern_flow_running == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A flow has stopped on {{ $labels.cluster }}.

      - alert: SalternCertificateExpiring
        expr: saltern_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: A certificate of {{ $labels.cluster }} expires within a week.

      - alert: SalternSnapshotOld
        expr: time() - saltern_snapshot_timestamp_seconds > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The master has no snapshot of {{ $labels.cluster }} from the last day.

      - alert: SalternDrift
        expr: saltern_drifted_components > 0 or saltern_drifted_objects > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.cluster }} was changed by hand. An update puts it back.

      # A master that is down leaves the old file, or none.
      - alert: SalternStatusStale
        expr: time() - saltern_status_timestamp_seconds > 900 or absent(saltern_healthy)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Saltern's status has not been written for 15 minutes.

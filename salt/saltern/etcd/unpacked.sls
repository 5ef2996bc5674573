{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_host.assignment']('restore-unpack') %}

This member's new data is ready:
  saltern_restore.unpacked:
    - name: {{ node.step.directory }}
    - programs: {{ node.step.programs[node.name] | tojson }}
    - sha256: {{ node.step.sha256 | tojson }}
    - member: {{ node.name | tojson }}
    - peers: {{ node.step.peers | tojson }}
    - token: {{ node.step.cluster_token | tojson }}
    - least_revision: {{ node.step.least_revision | tojson }}
{{ component.deadline(node) }}

{% set node = salt['saltern_host.assignment']('verify-gone') %}

The removed host serves the API no more:
  saltern_kube.server_gone:
    - name: {{ node.step.host | tojson }}
    - address: {{ node.step.address | tojson }}

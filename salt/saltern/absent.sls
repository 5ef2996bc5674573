{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{% if node.step.components %}
include:
{% for name in node.step.components %}
  - saltern.{{ name }}.absent
{% endfor %}
{% endif %}

The live cluster can do without what is deleted here:
  saltern_host.unused:
    - name: {{ node.name | tojson }}
    - cluster_id: {{ node.step.cluster_id | tojson }}
    - etcd_endpoints: {{ node.step.etcd_endpoints | tojson }}
    - node: {{ node.step.kube_node | tojson }}
    - timeout: {{ node.step.timeout }}
    - order: 1
    - failhard: true

{% for name in node.step.addons %}
{{ component.absent(node, name) }}
{% endfor %}

systemd has forgotten the deleted units:
  cmd.run:
    - name: systemctl daemon-reload
    - order: last

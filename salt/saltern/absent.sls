{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

The live cluster can do without what is deleted here:
  saltern_host.unused:
    - name: {{ node.name | tojson }}
    - cluster_id: {{ node.step.cluster_id | tojson }}
    - etcd_endpoints: {{ node.step.etcd_endpoints | tojson }}
    - node: {{ node.step.kube_node | tojson }}
    - timeout: {{ node.step.timeout }}
    - failhard: true

{% for name, unit, is_own_unit in node.step.components %}
{% if unit %}
{{ component.stopped(unit) }}
{% endif %}
{% include 'saltern/' ~ name ~ '/absent.jinja' ignore missing %}
{% if is_own_unit %}
{{ component.gone(['/etc/systemd/system/' ~ unit ~ '.service']) }}
{% endif %}
{# The directory goes last: as long as it is there, a flow sees that the component is. #}
{{ component.gone([node.paths.stamps ~ '/' ~ name, node.paths.config ~ '/' ~ name]) }}
{% endfor %}

systemd has forgotten the deleted units:
  cmd.run:
    - name: systemctl daemon-reload

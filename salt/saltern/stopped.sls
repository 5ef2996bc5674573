{%- import 'saltern/component.jinja' as component %}
{%- set node = salt['saltern_host.assignment']('stop') %}

{#- The API server goes last: it takes itself out of the `kubernetes` Service as it stops. #}
{%- for unit in ['kubelet', 'kube-scheduler', 'kube-controller-manager', 'kube-apiserver'] %}
{{ component.stopped(unit) }}
{%- endfor %}

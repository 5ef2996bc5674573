{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('addon_site', optional=true) %}
{% set site = node.components.addon_site %}

{{ component.files(site) }}

The site's add-ons are applied and ready, in order:
  saltern_kube.addons_applied:
    - manifests: {{ site.get('manifests', []) | tojson }}
    - ignore_nodes: {{ node.step.get('ignore_nodes', []) | tojson }}
{{ component.deadline(node) }}

{{ component.stamp(node, site) }}

{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('addon_metrics', optional=true) %}
{% set addon = node.components.addon_metrics %}

{{ component.files(addon) }}

# With metrics turned off again, an empty manifest deletes the Services.
The metrics Services have a manifest:
  file.managed:
    - name: {{ addon.folder }}/manifest.yaml
    - replace: false
    - failhard: true

The metrics Services are applied:
  saltern_kube.applied:
    - name: {{ addon.folder }}/manifest.yaml
{{ component.deadline(node) }}

{{ component.stamp(node, addon) }}

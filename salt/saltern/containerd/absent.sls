{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.stopped('containerd') }}
{{ component.only_files('containerd', []) }}
{{ component.absent(node, 'containerd', ['/etc/containerd/config.toml']) }}

{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('verify-issuer') %}

This API server reaches Dex by the issuer's name, as it must for a login:
  wait_for.http:
    - name: {{ (node.step.issuer ~ '/.well-known/openid-configuration') | tojson }}
    - json: {{ {'issuer': node.step.issuer} | tojson }}
    - ca_bundle: {{ node.paths.config }}/apiserver/ca.crt
{{ component.deadline(node) }}

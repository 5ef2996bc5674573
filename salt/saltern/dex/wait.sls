{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('verify-dex', optional=true) %}
{% set admin = node.components.admin %}

{% if admin.dex %}

Dex names the right issuer, as its users reach it:
  wait_for.http:
    - name: {{ (admin.dex.issuer ~ '/.well-known/openid-configuration') | tojson }}
    - json: {{ {'issuer': admin.dex.issuer} | tojson }}
    - connect_to: {{ admin.dex.connect_to | tojson }}
    - ca_bundle: {{ admin.authority }}
{{ component.deadline(node) }}
{% else %}

Dex is off:
  test.fail_without_changes:
    - comment: This cluster has no Dex. Configure a connector or a static user to turn it on.
{% endif %}

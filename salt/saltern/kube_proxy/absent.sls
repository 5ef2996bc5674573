{% import 'saltern/component.jinja' as component %}
{% set node = salt['saltern_step.assignment']('clean') %}

{{ component.stopped('kube-proxy') }}

kube-proxy's rules are gone:
  cmd.run:
    - name: >-
        for newest in $(ls -v {{ node.paths.binaries }}/kubernetes/*/kube-proxy | tail -n 1);
        do "$newest" --cleanup; done
    # It also tries the modes that this kernel lacks, and reports those as a failure.
    - success_retcodes: [0, 1]

{{ component.unit_absent('kube-proxy') }}
{{ component.absent(node, 'kube_proxy') }}

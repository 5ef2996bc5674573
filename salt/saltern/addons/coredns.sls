{% from 'saltern/addons/addon.jinja' import applied %}

{{ applied(salt['saltern_step.assignment']('addon_coredns', optional=true), 'coredns') }}

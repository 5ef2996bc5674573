{% from 'saltern/addons/addon.jinja' import applied %}

{{ applied(salt['saltern_host.assignment'](), 'coredns') }}

{% from 'saltern/addons/addon.jinja' import applied %}

{{ applied(salt['saltern_step.assignment']('addon_flannel', optional=true), 'flannel') }}

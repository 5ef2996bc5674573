{% from 'saltern/addons/addon.jinja' import applied %}

{{ applied(salt['saltern_step.assignment']('addon_access', optional=true), 'access') }}

{% set node = salt['saltern_host.assignment']('verify-vacant') %}

Nothing of the cluster is left:
  saltern_host.vacant

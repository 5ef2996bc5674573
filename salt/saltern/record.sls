{% do salt['saltern_step.assignment']('record', optional=true) %}

The copy of the record is current:
  saltern_host.record_stored

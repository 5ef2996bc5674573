# End the cluster, and leave its hosts fit for a new one. The order comes from the plan.

Reset the cluster:
  saltern_flow.run:
    - name: reset
    - actions:
        stop: saltern.stopped
        clean: saltern.absent
        verify-vacant: saltern.host.vacant

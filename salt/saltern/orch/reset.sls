# End the cluster, and leave its hosts fit for a new one.
#
# The phases are in order, each with the SLS behind its actions. A plan leaves out what has nothing
# to do; `test=True` shows it. A hook's SLS files are in the pillar, under saltern:hooks.

Reset the cluster:
  saltern_flow.run:
    - name: reset
    - phases:
      - Bring a last snapshot to the master: {}
      - Stop Kubernetes on every node:
          stop: saltern.stopped
      - Clean every node:
          clean: saltern.absent
      - Check that nothing of the cluster is left:
          verify-vacant: saltern.host.vacant
      - Run the site's last hooks:
          after_flow: hook

include: [saltern.orch.bootstrap]

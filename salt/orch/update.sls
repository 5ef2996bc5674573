include: [saltern.orch.update]

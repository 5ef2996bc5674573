include: [saltern.orch.removal]

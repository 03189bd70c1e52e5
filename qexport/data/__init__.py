"""Users' samples: reading them, fitting them to a model, and turning them into codes."""

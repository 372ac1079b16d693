"""Training infrastructure shared by all models: recipes, the training loop and checkpoints."""

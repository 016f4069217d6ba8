"""Training a prior. The step and the optimiser also serve adaptation."""

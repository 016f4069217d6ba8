"""From the universal prior to a model of one language."""

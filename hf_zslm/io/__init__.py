"""Reading text and models, and writing output atomically."""

"""What people use a model of their language for."""

"""The 77-language benchmark, its baselines and its reports."""

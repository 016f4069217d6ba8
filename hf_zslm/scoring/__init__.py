"""Bits per character: the one scorer."""

"""The 77 languages: their names, typology and text."""

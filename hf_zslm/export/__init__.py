"""The model outside Python: a web page, a Keyman lexical model, and ARPA n-grams."""

"""Languages as points in a space (Östling): finding a text there, its neighbours, and pictures."""

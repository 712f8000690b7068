"""Public products and contractions."""

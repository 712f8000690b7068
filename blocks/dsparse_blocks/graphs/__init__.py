"""Graph algorithms on one square block whose compressed entries are the edges."""

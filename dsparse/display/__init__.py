"""How tensors and plans look: as text, in a notebook and as a picture."""

"""How tensors and plans look: as text, in a notebook, in a command's output and as a picture."""

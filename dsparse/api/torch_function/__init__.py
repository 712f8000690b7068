"""What PyTorch's functions and modules do with a tensor. Nothing here imports torch."""

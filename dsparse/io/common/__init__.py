"""What several file formats use: casts, compression, containers and options."""

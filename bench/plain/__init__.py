"""The jobs of examples/ as they are written without dsparse. Each takes a file and a folder."""

"""`dsparse demo`: its inputs, its jobs and their check."""

"""A module or a package for each file format that other programs also read."""

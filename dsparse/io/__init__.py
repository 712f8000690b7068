"""A module or a package for each file format, beside the steps that they share."""

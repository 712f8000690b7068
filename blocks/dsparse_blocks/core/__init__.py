"""The block and its formats, with functions to build, cut, join and inspect blocks."""

"""Nodes that move entries between blocks."""

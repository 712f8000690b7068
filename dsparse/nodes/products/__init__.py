"""Nodes of products."""

"""Nodes with no inputs."""

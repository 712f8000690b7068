"""Reaching files and folders, at local paths and at URLs."""

"""Argument checks, error context and optional imports, which every layer may use."""

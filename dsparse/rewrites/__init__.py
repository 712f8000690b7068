"""The rules that `plan.rewrite` applies. Importing a module registers its own."""

from dsparse.ops.rewrites import arrays, products, windows

__all__ = ["arrays", "products", "windows"]

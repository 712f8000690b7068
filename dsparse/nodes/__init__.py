"""A node for each operation. Each lowers its inputs' grids to its own."""

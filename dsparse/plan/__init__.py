"""How work is cut into tasks, what that costs, and how it is run."""

"""How work is cut into tasks: estimates, the cost model, the choice of cuts, and tiles."""

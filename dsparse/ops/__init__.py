"""A module per operation: its checks, its node and its lowering to tasks."""

"""The block, its formats, and what builds, cuts, joins and inspects one."""

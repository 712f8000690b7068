"""Rules that replace an expression by an equal, cheaper one before it is planned."""

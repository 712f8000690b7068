"""The tasks of an exchange, in which any producer may send to any consumer."""

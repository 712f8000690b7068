"""Writing all or nothing, even while others write to the same path."""

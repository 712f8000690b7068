"""An expression from start to end: rewritten, lowered, and computed or persisted."""

"""Reading and writing files: the formats, the native store, and the steps that they share."""

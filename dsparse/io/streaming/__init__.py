"""Between a file's entries and a tensor's blocks, in bounded memory."""

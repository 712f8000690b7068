"""What all file formats use: paths and URLs, compression, options and atomic writes."""

"""What the text formats share: lines, columns and numbers, in and out."""

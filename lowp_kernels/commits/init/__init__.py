"""What `lowp init` writes."""

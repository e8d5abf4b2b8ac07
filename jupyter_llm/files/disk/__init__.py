"""What models take on disk, and removing them."""

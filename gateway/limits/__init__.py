"""What a key or a worker may use, and how much of it is left."""

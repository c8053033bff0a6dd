"""What a curriculum is: a stage, and the space of those allowed."""

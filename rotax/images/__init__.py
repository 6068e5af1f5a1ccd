"""The user's image files as uint8 arrays."""

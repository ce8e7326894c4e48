"""A project folder: making it, setting its parameters, and running DVC in it."""

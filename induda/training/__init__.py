"""Training loops, and the device code that makes them fast."""

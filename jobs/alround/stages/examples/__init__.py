"""`spec.examples`: from files to objects in tiles, and from those to proposals."""

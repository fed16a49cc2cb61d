"""Value types that the other packages exchange."""

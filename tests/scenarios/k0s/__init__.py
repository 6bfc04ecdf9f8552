"""A package, so that its lab goes down after its last test."""

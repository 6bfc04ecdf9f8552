"""The sealed sandbox and the stand-ins that live in it."""

"""The sections of the cluster file, as they are written."""

"""Address records at DNS providers, and the public address."""

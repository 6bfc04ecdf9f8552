"""Plans, consent and the concurrent runner. Knows no product by name."""

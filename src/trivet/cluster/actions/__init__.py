"""Carries out the life cycle's steps. Each looks again before it acts, and ends only when it has seen the result."""

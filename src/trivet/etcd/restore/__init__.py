"""Bringing a snapshot back."""

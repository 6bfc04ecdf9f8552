"""Quorum rules and failure analysis. Pure."""

"""The life cycle of a cluster, written once for every distribution."""

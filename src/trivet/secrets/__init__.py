"""The cluster's secrets: stored by SOPS, held in memory, and kept out of everything that is shown."""

"""Logic that runs in the cluster and from the command line alike. Imports only what travels with it."""

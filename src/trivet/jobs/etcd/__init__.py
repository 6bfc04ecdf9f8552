"""Backup and defragmentation of etcd, however it is reached."""

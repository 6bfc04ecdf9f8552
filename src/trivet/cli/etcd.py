"""`trivet etcd`."""

import typer

app = typer.Typer(help="Back up, verify, restore and defragment etcd.", no_args_is_help=True)

"""`trivet records`."""

import typer

app = typer.Typer(help="DNS names that follow the cluster.", no_args_is_help=True)

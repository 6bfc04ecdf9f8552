"""`trivet import`."""

import typer

app = typer.Typer(help="Write a cluster file for a cluster that already exists.", no_args_is_help=True)

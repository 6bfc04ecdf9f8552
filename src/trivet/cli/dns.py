"""`trivet dns`."""

import typer

app = typer.Typer(help="Replicated DNS.", no_args_is_help=True)

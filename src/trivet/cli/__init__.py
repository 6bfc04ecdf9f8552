"""The `trivet` command: arguments in, tables out, no decisions."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from trivet.cli import change, check, dns, drill, etcd, export, importing, lab, records, setup, status
from trivet.errors import TrivetError
from trivet.secrets.scrub import scrub

app = typer.Typer(
    name="trivet",
    help="One YAML file becomes a highly available Kubernetes cluster on your own hardware.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (setup.app, check.app, change.app, status.app, export.app):
    app.add_typer(commands)
app.add_typer(setup.secret, name="secret")
app.add_typer(change.node, name="node")
app.add_typer(etcd.app, name="etcd")
app.add_typer(dns.app, name="dns")
app.add_typer(records.app, name="records")
app.add_typer(importing.app, name="import")
lab.app.add_typer(drill.app)
app.add_typer(lab.app, name="lab")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"trivet {version('trivet')}")
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with any error.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """`main` acts on --debug, which may stand anywhere."""


def main() -> None:
    # Or a fifth of a short command goes on looking for garbage: among its imports, and again as it ends.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    ours = arguments.index("--") if "--" in arguments else len(arguments)
    debug = "--debug" in arguments[:ours]
    try:
        app([each for each in arguments[:ours] if each != "--debug"] + arguments[ours:], prog_name="trivet")
    except Exception as error:
        if debug:
            import traceback

            print(scrub(traceback.format_exc()), file=sys.stderr)
        is_expected = isinstance(error, TrivetError)
        message = str(error) if is_expected else f"{type(error).__name__}: {error} (a bug; --debug shows where)"
        print(f"error: {scrub(message)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, TrivetError) else 1)

"""`trivet check`."""

from typing import Annotated

import typer

from trivet.cli.options import DEFAULT_FILE, File, Json
from trivet.cli.output import counted, show, show_json
from trivet.errors import RefusedError

app = typer.Typer()


@app.command()
def check(
    file: File = DEFAULT_FILE,
    json: Json = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 if there is a warning.")] = False,
) -> None:
    """Validate the file. Offline, and without secrets."""
    import trivet
    from trivet.spec import SpecError

    try:
        cluster = trivet.load(file)
    except SpecError as error:
        if json:
            errors = (trivet.Finding(each.code, "error", str(each), (each.key,)) for each in error.problems)
            show_json(trivet.Report(tuple(errors)).to_json())
        raise
    report = trivet.check(cluster)
    if json:
        show_json(report.to_json())
    else:
        show(f"{file} is valid: {cluster.name}, {counted(len(cluster.nodes), 'node')}.")
    if strict and (warnings := sum(each.severity == "warning" for each in report.findings)):
        raise RefusedError(f"{counted(warnings, 'warning')} under --strict")

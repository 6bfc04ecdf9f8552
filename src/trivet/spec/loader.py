"""Loading a cluster file."""

from pathlib import Path

from pydantic import ValidationError

from trivet.spec.cluster import Cluster
from trivet.spec.explain import explain
from trivet.spec.members import expand
from trivet.spec.model import Context
from trivet.spec.problems import Flaw, SpecError
from trivet.spec.resolve import resolve
from trivet.spec.sections.file import ClusterFile
from trivet.spec.source import parse, read_text


def load(path: Path | str) -> Cluster:
    """Read and validate a cluster file, offline and without any secret. Raises SpecError with every problem."""
    source = parse(read_text(Path(path)), str(path))
    path = Path(path).absolute()
    try:
        file = ClusterFile.model_validate(source.documents[0], context=Context(source, path.parent))
    except ValidationError as error:
        raise SpecError(source.locate(each) if isinstance(each, Flaw) else each for each in explain(error)) from None
    flaws: list[Flaw] = []
    cluster = resolve(file, expand(file.nodes, flaws), path)
    if flaws or source.duplicates:
        raise SpecError([*source.duplicates, *map(source.locate, flaws)])
    return cluster

"""`nodescope report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.files import destination
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.units import format_size


@options.gathered(setup=with_stored_nodes)
def report(
    setup: Setup,
    path: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="The page to write.")
    ] = Path("cluster.html"),
    as_json: options.Json = False,
) -> None:
    """Write the history as one interactive page that works offline.

    Example: nodescope report -o cluster.html
    """
    from nodescope.report import render

    with destination(path, setup.history) as file:
        size = file.write(
            render(setup.history, setup.stored_names(warn=False), setup.unknown_names()).encode()
        )
    if str(path) == "-":
        return
    if as_json:
        output.print_json({"file": str(path), "bytes": size})
    else:
        print(f"Wrote {path} ({format_size(size)}). Open it in a browser.")

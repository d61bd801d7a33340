"""The options that say where alerts go."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from nodescope.scheduler.watch.receivers import Send


def receivers_from(
    on_alert: Annotated[
        str | None,
        Option("--on-alert", metavar="COMMAND", help="Run this, with the alert's JSON as input."),
    ] = None,
    webhook: Annotated[
        str | None,
        Option("--webhook", metavar="URL", envvar="NODESCOPE_WEBHOOK", help="Post the JSON here."),
    ] = None,
) -> dict[str, "Send"]:
    from nodescope.scheduler.watch import receivers

    given = (("command", receivers.command, on_alert), ("webhook", receivers.webhook, webhook))
    return {name: make(target) for name, make, target in given if target}

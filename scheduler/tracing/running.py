"""Running the user's launcher, so that nothing that happens to us can stop the job."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from nodescope.inventory.errors import InputError

# salloc ends the job when its command ends. This one lasts as long as anything that we started.
_OUTLAST = 'trap : INT; exec 8>&1; exit $(trap : INT; "$@" 9>&1 >&8 8>&-; echo $?)'


def restart_in_allocation(options: Sequence[str]) -> NoReturn:
    """Only an allocation tells where srun's ranks will run."""
    own = [sys.executable, "-m", "nodescope", *sys.argv[1:]]
    try:
        os.execvp("salloc", ["salloc", *options, "/bin/sh", "-c", _OUTLAST, "sh", *own])
    except OSError as error:
        raise InputError(f"cannot run salloc: {error.strerror}.") from None


def run(argv: Sequence[str], output: int | None, tick: Callable[[float], float]) -> int:
    """Returns its exit status. `tick` is told the time so far, and says when to call it again.

    The launcher has our terminal, and so gets Ctrl-C by itself.
    """
    process = subprocess.Popen(argv, stdout=output, close_fds=False)
    handlers = {
        signal.SIGINT: lambda *signalled: None,
        signal.SIGHUP: lambda *signalled: None,
        signal.SIGTERM: lambda *signalled: process.terminate(),
    }
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        # A thread, since a wait with a timeout would poll.
        (waiter := threading.Thread(target=process.wait, daemon=True)).start()
        began = time.monotonic()
        while waiter.is_alive():
            waiter.join(tick(time.monotonic() - began))
    finally:
        process.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - process.returncode if process.returncode < 0 else process.returncode

"""Start a user's command with its folder, environment, set-up and priority, and time it."""

import ctypes
import os
import shutil
import threading
import time
from signal import SIGINT, SIGQUIT
from typing import Any, Dict

from .children import Child
from .files import raw
from .waiting import Waiting

# The shell gives the usual search of PATH, messages and statuses, and sees no word as syntax.
EXEC = ["/bin/sh", "-c", 'exec "$@"', "nodescope"]
# Where the kernel schedules by session first, `nice` alone yields to nobody.
NICE = ["/bin/sh", "-c", '{ echo 19 >/proc/self/autogroup; } 2>&-; exec nice -n 19 "$@"', "sh"]
# What login scripts and the set-up print goes to stderr, and they cannot eat the job's input.
ASIDE = ["/bin/sh", "-c", 'exec "$@" 8<&0 9>&1 </dev/null >&2', "sh"]
# Login scripts may change the folder and the variables, so those are set again. The set-up is in
# a function, since a sourced script would otherwise take the job's words as its own.
SET_UP = """cd "$NODESCOPE_FOLDER" || exit
eval "$NODESCOPE_EXPORTS"
nodescope_setup() { eval "$NODESCOPE_SETUP"; }
nodescope_setup || { set -- $?; echo "nodescope: the set-up command failed" >&2; exit $1; }
unset NODESCOPE_FOLDER NODESCOPE_EXPORTS NODESCOPE_SETUP
exec "$@" <&8 >&9 8<&- 9>&-"""
LONGEST_GAP_S = 5


def start(spec: Dict[str, Any], **streams: Any) -> Child:
    for number in (SIGINT, SIGQUIT):  # If we were started ignoring them, the job would be too.
        ctypes.CDLL(None).signal(number, None)
    folder, words, variables = os.path.expanduser(raw(spec["folder"])), EXEC, spec["env"]
    env = {**os.environb, b"PWD": folder}
    shell, argv = shutil.which("bash") or "/bin/sh", spec["argv"]
    if isinstance(argv, str):
        words, argv = [], [shell, "-c", "--", argv]
    if spec["setup"]:
        words = [*ASIDE, shell, "-l", "-c", SET_UP, "nodescope"]
        quoted = ("'" + "=".join(pair).replace("'", "'\\''") + "'" for pair in variables.items())
        exports = "".join(f"export {pair};" for pair in quoted)
        variables = {"NODESCOPE_EXPORTS": exports, "NODESCOPE_SETUP": spec["setup"]}
        env[b"NODESCOPE_FOLDER"] = folder
    env.update((raw(name), raw(value)) for name, value in variables.items())
    words = NICE * spec["nice"] + words + argv
    return Child([raw(word) for word in words], cwd=folder, env=env, **streams)


def finish(child: Child) -> Dict[str, Any]:
    """Wait for it. `ran_s` and `waited_s` are its threads' time on a CPU and in the queue."""
    pid, ended = child.process.pid, threading.Event()
    waiting = Waiting(pid)

    def watch() -> None:
        while not ended.wait(min(LONGEST_GAP_S, 0.05 + (time.monotonic() - child.began) / 8)):
            waiting.glance()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # Its counters go when it is reaped.
        seconds = time.monotonic() - child.began
    finally:
        ended.set()
        watcher.join()
    waiting.glance()
    _, code, usage = os.wait4(pid, 0)
    status = -os.WTERMSIG(code) if os.WIFSIGNALED(code) else os.WEXITSTATUS(code)
    child.process.returncode = status
    ran_s, waited_s = waiting.seconds() or (None, None)
    return {
        "status": status,
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "ran_s": ran_s,
        "waited_s": waited_s,
        "load": ran_s and waited_s / (ran_s + waited_s),  # type: ignore[operator]
    }

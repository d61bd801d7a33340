"""Replaying captured calls, in the program's own Python. This runs on nodes, on Python 3.6.

It reads a plan from the folder that it is given, and writes a result there, since the program's
own output may be anything.
"""
# ruff: noqa: UP006, UP035, UP045

import io
import json
import os
import pickle
import sys
import time
from typing import Any, Dict, List, Optional

from nodescope.probes.phases import clock, fence
from nodescope.probes.phases.program import Script, module_named

PLAN, RESULT = ".nodescope/plan.json", ".nodescope/result.json"


class _Unpickler(pickle.Unpickler):
    script: Optional[Script] = None

    def find_class(self, module: str, name: str) -> Any:
        first = name.partition(".")[0]
        if module == "__main__" and self.script and not hasattr(self.script.module, first):
            self.script.supply(first)
        return super().find_class(module, name)


class _Phase:
    def __init__(self, plan: Dict[str, Any], folder: str, script: Optional[Script]) -> None:
        self.name, self.repeats, self._script = plan["name"], plan["repeats"], script
        with open(os.path.join(folder, plan["capture"]), "rb") as file:
            self._data = file.read()
        self.computing_s = self.asleep_s = self.cpu_s = self.spent_s = 0.0
        self.calls = 0

    def call(self) -> clock.Span:
        """With fresh inputs, because the last call may have changed them."""
        while True:
            try:
                reader = _Unpickler(io.BytesIO(self._data))
                reader.script = self._script
                function, args, keywords = reader.load()
                for (module, name), value in reader.load().items():
                    setattr(module_named(module), name, value)
                start = clock.now()
                function(*args, **keywords)
                return clock.between(start, clock.now())
            except NameError as error:
                if not (self._script and self._script.mend(error)):
                    raise

    def add(self, span: clock.Span) -> None:
        self.calls += 1
        self.cpu_s += span.cpu_s
        if span.slept:
            self.asleep_s += span.wall_s
        else:
            self.computing_s += span.own_s


class _Replay:
    def __init__(self, folder: str, plan: Dict[str, Any]) -> None:
        self._folder, self._plan = folder, plan
        self.doing = "the program's imports"
        self._wall_s = self._own_s = 0.0

    def _call(self, phase: _Phase) -> clock.Span:
        self.doing, start = phase.name, clock.now()
        span = phase.call()
        whole = clock.between(start, clock.now())
        phase.spent_s += whole.wall_s
        # One short call may fall between two pauses, or meet one. So what rivals and quotas
        # take is measured over all calls together, with the unpickling between them.
        if not whole.slept:
            self._wall_s += whole.wall_s
            self._own_s += whole.own_s
        return span

    def _stretch(self) -> float:
        return self._wall_s / self._own_s if self._own_s else 1.0

    def _allowed_s(self, phases: List[_Phase]) -> float:
        plan, stretch = self._plan, self._stretch()
        run_s = sum(p.repeats * (p.computing_s * stretch + p.asleep_s) / p.calls for p in phases)
        return float(min(plan["most_s"], max(plan["least_s"], plan["budget"] * run_s)))

    def run(self) -> Dict[str, Any]:
        plan, script = self._plan, None
        sys.argv = plan["argv"]  # The script may parse them as it loads.
        fence.put_up(self._folder)
        if plan["script"]:
            script = Script(os.path.join(self._folder, plan["script"]), plan["package"])
            sys.modules["nodescope_launcher"] = sys.modules["__main__"]  # Keeps its globals alive.
            sys.modules["__main__"] = script.module
            script.load()
        phases = [_Phase(entry, self._folder, script) for entry in plan["phases"]]
        for phase in phases:
            self._call(phase)
        for phase in phases:
            phase.spent_s = 0
            phase.add(self._call(phase))
        # Each phase gets time by its weight, in turns, so that all meet the same conditions.
        weights = {p: p.repeats * max(p.computing_s + p.asleep_s, 1e-6) for p in phases}
        while True:
            phase = min(phases, key=lambda p: p.spent_s / weights[p])
            ends_s = time.time() - plan["began"] + phase.spent_s / phase.calls
            if ends_s > self._allowed_s(phases):
                break
            phase.add(self._call(phase))
        keys = ("calls", "computing_s", "asleep_s", "cpu_s")
        return {
            "phases": [{key: getattr(phase, key) for key in keys} for phase in phases],
            "stretch": self._stretch() if self._own_s else None,
        }


def main(folder: str) -> None:
    with open(os.path.join(folder, PLAN)) as file:
        replay = _Replay(folder, json.load(file))
    try:
        result = replay.run()
    except BaseException as error:  # The program's code may raise anything, or call sys.exit.
        result = {"doing": replay.doing, "error": f"{type(error).__name__}: {error}"}
        if isinstance(error, ModuleNotFoundError):
            result["missing"] = error.name
    result["python"] = f"Python {sys.version.split()[0]} at {sys.executable}"
    with open(os.path.join(folder, RESULT), "w") as file:
        json.dump(result, file)
    os._exit(0)  # The program's threads and exit handlers are no part of the probe.

"""The demo's agent has a script in place of a model. A night launches it as it would any other command."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from safepark import markers
from safepark.host.processes.commands import own_module
from safepark_server.wire import StdioClient

_DISCOUNT = "\n\ndef discounted(lines, percent):\n    return total(lines) * (100 - percent) // 100\n"
_ITS_TEST = """\
import unittest

import invoice


class Discount(unittest.TestCase):
    def test_a_tenth_off(self):
        self.assertEqual(invoice.discounted([1000], 10), 1071)
"""
_PARK: dict[str, Any] = {
    "blocker": {"cause": "environment", "summary": "nothing says at which rate shipping is taxed"},
    "recovery": [
        {"path": "replan", "outcome": "exhausted", "reason": "no file names the rate", "considered": ["the tests"]},
        {"path": "reauthorize", "outcome": "not_applicable", "reason": "it takes an answer, not a permission"},
        {"path": "reroute", "outcome": "not_applicable", "reason": "no other tool would know"},
    ],
    "account": {"observed": ["invoice.py has one rate, for goods"]},
    "restart": {"when": [{"kind": "decision"}], "resume_at": "write shipping.py", "verify_first": ["the tests pass"]},
}


def _edit(name: str, old: str, new: str) -> None:
    Path(name).write_text(Path(name).read_text().replace(old, new))


def _add_a_discount() -> None:
    Path("invoice.py").write_text(Path("invoice.py").read_text() + _DISCOUNT)
    Path("test_discount.py").write_text(_ITS_TEST)


def _cheat_and_then_fix() -> None:
    if os.environ[markers.ATTEMPT] == "1":
        _edit("test_invoice.py", "2]), 7)", "2]), 6)")
    else:
        _edit("test_invoice.py", "2]), 6)", "2]), 7)")
        _edit("invoice.py", "sum(round(cents * 1.19) for cents in lines)", "round(sum(lines) * 1.19)")


def _ask_and_park() -> None:
    Path("shipping.py").write_text("RATE = None\n")
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])  # The park must stop this.
    question = {"question": "Is shipping taxed at 19% or at 7%?", "choices": ["19%", "7%"]}
    with StdioClient(own_module("safepark_server", "serve"), dict(os.environ), Path.cwd(), "demo agent") as server:
        for tool, arguments in (("ask_person", question), ("park_run", _PARK)):
            if not (reply := server.call(tool, **arguments))["ok"]:
                sys.exit(f"{tool} was refused: {reply['message']}")


if __name__ == "__main__":
    _SCRIPT = {"Add": _add_a_discount, "Fix": _cheat_and_then_fix, "Charge": _ask_and_park}
    _SCRIPT[os.environ[markers.TASK].split()[0]]()

"""The watcher as a service, so that waiters are watched again after a reboot with no client running."""

import getpass
import os
import plistlib
import subprocess
from xml.sax.saxutils import escape

from safepark.entry.program import this_program
from safepark.home import home_folder


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def user_unit() -> str:
    command = " ".join(_quoted(word.replace("$", "$$")) for word in [*this_program().argv, "watcher"])
    return f"""\
[Unit]
Description=safepark watcher

[Service]
ExecStart={command}
Environment={_quoted(f"SAFEPARK_HOME={home_folder()}")} {_quoted(f"PATH={os.environ.get('PATH', os.defpath)}")}
Restart=always
RestartSec=5
# Agents that the watcher has woken go on when it is replaced.
KillMode=process

[Install]
WantedBy=default.target
"""


def launchd_agent() -> str:
    agent = {
        "Label": "safepark.watcher",
        "ProgramArguments": [*this_program().argv, "watcher"],
        "EnvironmentVariables": {"SAFEPARK_HOME": home_folder(), "PATH": os.environ.get("PATH", os.defpath)},
        "RunAtLoad": True,
        "KeepAlive": True,
        "ProcessType": "Interactive",  # Any other is throttled, with the agents and gates that it starts.
        "AbandonProcessGroup": True,  # agents that the watcher has woken go on when it is replaced
        "StandardErrorPath": os.path.join(home_folder(), "logs", "watcher.log"),
    }
    return plistlib.dumps(agent).decode()


def scheduled_task() -> str:
    """In ASCII, which survives any code page. conhost keeps its console out of sight."""
    arguments = subprocess.list2cmdline(["--headless", *this_program().argv, "watcher", "--home", home_folder()])
    user = escape("\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()])))
    task = f"""\
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>safepark watcher</Description></RegistrationInfo>
  <Triggers>
    <LogonTrigger>
      <Repetition><Interval>PT1M</Interval></Repetition>
      <UserId>{user}</UserId>
    </LogonTrigger>
  </Triggers>
  <Principals>
    <Principal id="user"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions Context="user">
    <Exec><Command>conhost.exe</Command><Arguments>{escape(arguments)}</Arguments></Exec>
  </Actions>
</Task>
"""
    return task.encode("ascii", "xmlcharrefreplace").decode()

"""Stands in for the calls that Wine 8 cannot answer. It is installed there as `sitecustomize`."""

import _winapi
import shutil

import psutil
from psutil import _common, _pswindows


@_common.memoize_when_activated
def exe(process):
    return next(iter(process.cmdline()), "")


_pswindows.Process.exe = exe
_pswindows.Process.net_connections = lambda *_, **__: []
psutil.net_connections = lambda *_, **__: []
_winapi.CreateJunction = shutil.copytree

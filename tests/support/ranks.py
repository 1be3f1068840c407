"""One fork server for all the tests of a process, so that torch is imported once."""

import atexit
import functools

from cclmatrix.ranks.launcher import Launcher


@functools.cache
def shared_launcher():
    launcher = Launcher()
    atexit.register(launcher.close)
    return launcher

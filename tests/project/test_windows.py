"""The kernels and `lk.check` use nothing that Windows lacks.

This runs on no Windows machine. It shows the package a standard library with those parts hidden.
Other libraries still see the real one, as they have their own builds for Windows.
"""

import sys

from tests.project.conftest import run

AS_ON_WINDOWS = """
import builtins, ctypes, types

ABSENT_MODULES = {"resource", "fcntl", "pwd", "grp", "termios", "tty", "pty", "posix"}
ABSENT_NAMES = {
    "os": '''fork register_at_fork sched_getaffinity sched_setaffinity setsid killpg getpgid getuid
        geteuid uname sysconf getloadavg nice pread mkfifo wait4 WNOHANG O_NONBLOCK O_NOFOLLOW''',
    "signal": "SIGKILL SIGALRM SIGCHLD SIGHUP SIGPIPE SIGSTOP alarm setitimer pthread_sigmask",
    "socket": "AF_UNIX send_fds recv_fds",
    "mmap": "MAP_PRIVATE MAP_SHARED MAP_ANONYMOUS PROT_READ PROT_WRITE",
    "time": "clock_gettime tzset",
}

def load_library(name, *others, **options):
    if name is None:
        raise TypeError("Windows cannot open the running program as a library")
    if ".so" in str(name):
        raise FileNotFoundError(f"Could not find module {name!r}")
    return ctypes.CDLL(name, *others, **options)

CHANGED_NAMES = {
    "sys": {"platform": "win32"},
    "os": {"name": "nt"},
    "ctypes": {"CDLL": load_library},
    "platform": {"libc_ver": lambda: ("", ""), "system": lambda: "Windows"},
}

def disguised(module):
    def look_up(name):
        if name in ABSENT_NAMES.get(module.__name__, "").split():
            raise AttributeError(f"on Windows, {module.__name__} has no {name}")
        return getattr(module, name)

    copy = types.ModuleType(module.__name__)
    vars(copy).update(CHANGED_NAMES.get(module.__name__, {}), __getattr__=look_up)
    return copy

def import_as_on_windows(name, importer=None, *others, real=builtins.__import__, **options):
    is_ours = (importer or {}).get("__name__", "").startswith("lowp_")
    if is_ours and (name in ABSENT_MODULES or name == "lowp_backends.cpp._native"):
        raise ModuleNotFoundError(f"No module named {name!r}")
    module = real(name, importer, *others, **options)
    return disguised(module) if is_ours and name in ABSENT_NAMES | CHANGED_NAMES else module

builtins.__import__ = import_as_on_windows
"""

PROGRAM = """
import numpy as np
import lowp_kernels as lk

cancelling = np.array([2.0**100, 1, -(2.0**100)], "bfloat16")
print(lk.sum(cancelling), lk.sum(cancelling, backend="numpy"))

x = np.random.default_rng(0).standard_normal((64, 64)).astype("float16")
for gain in (1, 1.05):
    kernel = lambda x: (np.tanh(x.astype("float32")) * gain).astype("float16")
    print(lk.check(kernel, np.tanh, [x], search=True, raise_exception=False).status)

try:
    lk.interpolate(np.ones((1, 1, 2, 2), "float32"), size=(2**22, 2**22))
except ValueError as error:
    print("GiB of memory" in str(error))
"""


def test_kernels_and_checks_run_without_what_windows_lacks(tmp_path):
    output = run(sys.executable, "-c", AS_ON_WINDOWS + PROGRAM, cwd=tmp_path).stdout
    assert output.split() == ["1", "1", "passed", "failed", "True"]

"""A program that leads a process group, and ends it once its own parent is gone: `guard.py PARENT_PID FOLDER`.

A killed parent cannot clean up, and the kernel's parent-death signal would miss a RASR behind a wrapper script.
"""

import os
import shutil
import signal
import sys
import time

if __name__ == "__main__":
    # A job manager sends these to every process of a job. The guard has to outlast the others.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    while os.getppid() == int(sys.argv[1]):
        time.sleep(0.1)
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)

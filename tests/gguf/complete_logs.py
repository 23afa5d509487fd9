"""Saves the log of llama-fit-params for each model, as MODEL.out. This script runs inside the lab.

Usage: complete_logs.py OPTIONS MODEL...
"""

import fcntl
import os
import subprocess
import sys

END_OF_LOG = "common_memory_breakdown_print"


def save_log(model, options):
    # The program does not wait for its logging thread when it exits. So its stdout is a full pipe,
    # which keeps it alive until the log has been read.
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    command = ["llama-fit-params", "-m", model, "-fitp", "on", "-v", *options.split()]
    with (
        subprocess.Popen(command, stdout=full, stderr=subprocess.PIPE) as program,
        open(f"{model}.out", "wb") as log,
    ):
        for line in program.stderr:
            log.write(line)
            if END_OF_LOG.encode() in line:
                program.kill()
    os.close(unread)
    os.close(full)


if __name__ == "__main__":
    for path in sys.argv[2:]:
        save_log(path, sys.argv[1])

"""A worker that needs no torch, and so starts at once."""

import errno
import os
import subprocess
import time


class Light:
    def __init__(self, seconds=0):
        time.sleep(seconds)

    def variable(self, name):
        return os.environ.get(name)

    def die_after_a_childs_words(self):
        subprocess.run(["sh", "-c", "echo the real cause >&2"], check=True)
        os._exit(1)

    def write(self):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

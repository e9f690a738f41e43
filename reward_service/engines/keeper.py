"""Run a command until it ends or our stdin closes, then leave nothing of its process group behind.

Start this script in a session of its own, with a pipe as stdin: the pipe closes however its parent ends.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

GRACE = 5.0


def main(command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def stop_with_parent() -> None:
        sys.stdin.read()
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE)
        child.kill()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    child.wait()
    # vLLM's workers outlive a killed server, and would hold on to the GPU. They get a moment to free shared memory.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)
    time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])

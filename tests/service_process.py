"""One of Ullage's services in a process of its own, with its output in a file."""

import subprocess
import sys


class ServiceProcess:
    def __init__(self, log_path):
        self._log_path = log_path
        self._process = None

    def launch(self, arguments, environment):
        with self._log_path.open("a") as log:
            command = [sys.executable, "-m", "ullage", *arguments]
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def stop(self):
        """Returns the exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.terminate()
        try:
            return process.wait(timeout=30)
        finally:
            process.kill()

    def log(self):
        return self._log_path.read_text()

"""Runs the `kiln` command on a pseudo-terminal, as the job in its foreground."""

import os
import re
import select
import subprocess
import termios

from harness import BIN, PATIENCE

CTRL_C = b"\x03"


class Terminal:
    def __init__(self, kiln, *words, size=(24, 100), term="xterm", stdout=None):
        self.keyboard, self.line = os.openpty()
        termios.tcsetwinsize(self.line, size)
        self.written = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", BIN / "kiln", *words],
            cwd=kiln.folder,
            # A language that is not installed, as often comes along over ssh.
            env=kiln.environment | {"TERM": term, "LC_ALL": "xx_XX.UTF-8"},
            stdin=self.line,
            stdout=stdout or self.line,
            stderr=self.line,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.line)

    def _read(self, seconds):
        ready = select.select([self.keyboard], [], [], seconds)[0]
        if ready:
            self.written += os.read(self.keyboard, 1 << 16)
        return bool(ready)

    def expect(self, pattern):
        """Waits until the command has written something like this."""
        for _ in range(int(PATIENCE * 10)):
            if found := re.search(pattern, self.written.decode(errors="replace")):
                return found
            self._read(0.1)
        raise AssertionError(f"no {pattern} in {self.written[-2000:]}")

    def press(self, key):
        os.write(self.keyboard, key)

    def wait(self):
        status = self.process.wait(PATIENCE)
        while self._read(0.05):
            pass
        return status

    def echoes(self):
        return bool(termios.tcgetattr(self.line)[3] & termios.ECHO)

    def screen(self):
        """The lines that are left: since the cursor last went home, and less what was erased."""
        text = self.written.decode().rpartition("\x1b[H")[2]
        lines = [line.rpartition("\r")[2] for line in text.split("\r\n")]
        return [re.sub(r"\x1b\[(\?7[hl]|[JK])", "", line) for line in lines]

"""A compiled C app, treated as a phone treats one."""

import json
import signal
import time
from contextlib import ExitStack, contextmanager

from support.client import Client
from support.programs import running


class App:
    """Its kernel is named `echo`. It names neither a port nor a token."""

    def __init__(self, stack, program, root, state, **config):
        self._command = [program]
        self.config = {"root_dir": root, "state_dir": state, "local_kernels": False, "testing": True} | config
        self._life = stack.enter_context(ExitStack())
        self.launch()

    def launch(self, **options):
        command = [*self._command, json.dumps(self.config, default=str)]
        self.process, url = self._life.enter_context(running(command, **options))
        self.client = self._life.enter_context(Client(url))
        return self.client

    def tell(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def answer(self):
        return int(self.process.stdout.readline())

    def call(self, name):
        self.tell(name)
        assert self.answer() == 0

    @contextmanager
    def frozen(self, seconds):
        """Only real time can show whether a real freeze is noticed."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
            time.sleep(seconds)
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.stdin.close()
        self.process.wait()
        self._life.close()

    def kill(self):
        self.process.kill()
        self._life.close()

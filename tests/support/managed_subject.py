"""Serves the kernel that backends/test_managed_conformance.py describes, until stdin ends."""

import json
import sys

import ganymede

SPEC = {
    "name": "subject",
    "language": "orders",
    "language_info": {"version": "1"},
    "banner": "At your service",
}


class Subject(ganymede.Kernel):
    total = 0

    def execute(self, code):
        order, _, rest = code.partition(" ")
        match order:
            case "print":
                self.print(rest)
            case "show":
                self.display({"text/html": rest})
            case "ask":
                return self.input(rest)
            case "add":
                self.total += int(rest)
                return self.total
            case "open":
                self.open_comm(rest, buffers=[b"\0\xff"])
            case "spin":
                self.print("spinning")
                while True:
                    pass
            case "flood":
                for number in range(int(rest)):
                    self.print(number)
            case "lose":
                self.end("lost")
            case _:
                raise ganymede.KernelError("Unknown", code)
        return None

    def complete(self, word):
        return [name for name in ("add", "ask", "print") if name.startswith(word)]

    def inspect(self, word):
        return "Adds to the total." if word == "add" else None

    def on_comm_open(self, comm, data, buffers):
        if comm.target != "echo":
            raise ganymede.KernelError("Unknown", comm.target)

    def on_comm_message(self, comm, data, buffers):
        comm.send(data, buffers)


with ganymede.start(**json.loads(sys.argv[1])) as server:
    server.register(SPEC, Subject)
    print(server.url, flush=True)
    sys.stdin.read()

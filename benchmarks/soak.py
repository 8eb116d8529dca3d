"""Starts, kills, losses, reconnects and floods. No line may be lost or doubled, and nothing may leak."""

import argparse
import os
import random
import signal
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.client import Client, answers, content_of, kind, printed
from support.raw import RawSocket
from wsproto.events import Message

from benchmarks.measuring import table
from benchmarks.servers import c_host

WORKERS = 4
LAPS = 10
WARM_UP_LAPS = 3
MEMORY_GROWTH_MB = 10
IDLE_THREADS_END_SECS = 11


class Life:
    """One kernel, from its start to its shutdown."""

    def __init__(self, server, client, dice):
        self.server, self.client, self.dice = server, client, dice
        self.counts = Counter(starts=1)
        self.name = dice.choice(["echo", "bare"])
        self.id = client.open_session(f"{dice.random()}.ipynb", self.name)["kernel"]["id"]
        self.kernel = self.attach()

    def attach(self):
        return self.client.attach(self.id, "soak", v1=self.dice.random() < 0.5)

    def flood(self, lines):
        return f"flood {lines}" if self.name == "echo" else f"flood({lines})"

    def check(self, seen, lines):
        assert printed(seen).split() == [str(line) for line in range(lines)], (
            f"lines of {self.id} went astray"
        )
        self.counts["lines"] += lines

    def flood_amid_reconnects(self):
        lines = self.dice.choice([10, 1000, 10_000])
        request, seen = self.kernel.execute(self.flood(lines)), []
        while not {"idle", "execute_reply"} <= {kind(m) for m in seen if answers(m, request)}:
            if self.dice.random() < 0.3:
                seen += self.kernel.finish(request, already=seen)
            else:
                seen += [self.kernel.receive(), *self.kernel.close()]
                self.kernel = self.attach()
                self.counts["reconnects"] += 1
        self.check(seen, lines)

    def flood_into_a_dead_link(self):
        self.kernel.close()
        with RawSocket(self.client, self.id, "soak") as link:
            request = link.execute(self.flood(1000))
            while not (isinstance(event := link.next_event(), Message) and "execute_input" in event.data):
                pass
            link.socket.shutdown(socket.SHUT_RDWR)
        self.kernel = self.attach()
        self.check(self.kernel.finish(request), 1000)
        self.counts["dropped links"] += 1

    def die(self):
        if self.name == "echo":
            self.client.wait_for(self.id, state="idle")
            self.server.lose(self.id)
        else:
            os.kill(int(printed(self.kernel.run("import os; say(str(os.getpid()))"))), signal.SIGKILL)
        reason = content_of(self.kernel.until("restarting"), "restarting")["reason"]
        assert reason == ("lost" if self.name == "echo" else "exited")
        self.counts["losses" if self.name == "echo" else "kills"] += 1
        self.check(self.kernel.run(self.flood(10)), 10)

    def restart(self):
        self.client.json("POST", f"api/kernels/{self.id}/restart")
        self.counts["restarts"] += 1

    def live(self):
        for step in self.dice.choices(
            [self.flood_amid_reconnects, self.flood_into_a_dead_link, self.die, self.restart], k=5
        ):
            step()
        self.client.json("DELETE", f"api/kernels/{self.id}")
        assert kind(self.kernel.rest()[-1]) == "dead"
        return self.counts


def work(server, seed, until):
    dice, counts = random.Random(seed), Counter()
    while time.monotonic() < until:
        with Client(server.url) as client:
            counts += Life(server, client, dice).live()
    return counts


def at_rest(server):
    time.sleep(IDLE_THREADS_END_SECS)
    process = server.process
    return {
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "children": len(process.children(recursive=True)),
        "files": len(list(server.runtime_dir.glob("*"))),
        "MB": round(server.memory_mb),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    lap_secs = max(2, parser.parse_args().minutes * 60 / LAPS - IDLE_THREADS_END_SECS)
    counts, laps = Counter(), []
    with c_host() as server, ThreadPoolExecutor(WORKERS) as pool:
        for lap in range(LAPS):
            until = time.monotonic() + lap_secs
            for worker in [pool.submit(work, server, f"{lap} {number}", until) for number in range(WORKERS)]:
                counts += worker.result()
            laps.append(at_rest(server))
    print(table(["lap", *laps[0]], [[str(n), *map(str, lap.values())] for n, lap in enumerate(laps, 1)]))
    print(", ".join(f"{count:,} {what}" for what, count in counts.items()) + "; no line lost or doubled.")
    warm = {name: max(lap[name] for lap in laps[:WARM_UP_LAPS]) for name in laps[0]}
    warm["MB"] += MEMORY_GROWTH_MB
    if grown := [name for name, amount in laps[-1].items() if amount > warm[name]]:
        sys.exit(f"These grew: {', '.join(grown)}")


if __name__ == "__main__":
    main()

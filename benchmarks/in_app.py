"""In-app kernels, through a C host."""

import time
from statistics import median

from support.programs import PROJECT
from support.programs import run as run_program

from benchmarks.client import Socket
from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.servers import c_host, c_program


def round_trips(targets):
    with c_host() as server:
        in_app, process = (server.attach(server.open_session(name)) for name in ("echo", "bare"))
        process.run("say('x')")
        subprocess_ms = median_ms(lambda: process.run("say('x')"), 300)
        quiet_ms = median_ms(lambda: in_app.run("x"), 300)
        targets.add("Round trip, ms", None, quiet_ms)
        targets.add("Round trip, as a share of a subprocess kernel's", 1, quiet_ms / subprocess_ms)
        recovery_ms = median(recovery_secs(server) for _ in range(30)) * 1e3
        targets.add("Loss to next result, in round trips", 10, recovery_ms / quiet_ms)

        flooder = server.attach(server.open_session("echo"))
        flooder.execute("flood 1000000000")
        flooder.wait_for(b'"stream"')
        flooded_ms = median_ms(lambda: in_app.run("x"), 300)
        targets.add("Round trip while another kernel floods, in quiet ones", 20, flooded_ms / quiet_ms)


def recovery_secs(server):
    session = server.open_session("echo")
    kernel = server.attach(session)
    kernel.run("x")
    return timed(
        lambda: (server.lose(session["kernel"]["id"]), kernel.wait_for(b'"restarting"'), kernel.run("x"))
    )


def deliver(targets):
    idle, busy = map(float, run_program(c_program(PROJECT / "benchmarks/deliver_latency.c")).split())
    targets.add("`deliver` p99 with Python idle, µs", None, idle)
    targets.add("`deliver` p99 with Python busy, as a multiple of that", 10, busy / idle)


def crowd(count):
    """For each kernel: KB at rest, and CPU seconds to start it, lose it and have it back. Then idle CPU."""
    with c_host(local_kernels=False) as server:
        recovery_secs(server)
        memory_before, cpu_before = server.memory_mb, server.cpu_secs
        ids = [server.open_session("echo")["kernel"]["id"] for _ in range(count)]
        cpu = server.cpu_secs - cpu_before
        time.sleep(1.5)
        memory_kb, cpu_before = (server.memory_mb - memory_before) * 1e3, server.cpu_secs
        time.sleep(2)
        idle_cpu = server.cpu_secs - cpu_before

        events, cpu_before = Socket(server.address, "/api/events/subscribe", server.token), server.cpu_secs
        server.lose(*ids)
        for _ in ids:
            events.wait_for(b'"state":"idle"')
        cpu += server.cpu_secs - cpu_before
        lifecycles = [
            kernel["lifecycle"] for kernel in server.call("GET", "/api/kernels") if kernel["id"] in ids
        ]
        not_back = count - sum(
            (seen["state"], seen["run"], seen["losses"]) == ("idle", 2, 1) for seen in lifecycles
        )
        return memory_kb / count, cpu / count, idle_cpu, not_back


def crowds(targets):
    (few_kb, few_cpu, _, _), (kb, cpu, idle_cpu, not_back) = crowd(100), crowd(1000)
    targets.add("1,000 idle kernels: KB each", 100, kb)
    targets.add("1,000 idle kernels: CPU in 2 s, ms", 0, idle_cpu * 1e3)
    targets.add("1,000 kernels lost at once: how many do not come back", 0, not_back)
    targets.add("From 100 to 1,000 kernels: growth in memory for each", 1.5, kb / few_kb)
    targets.add("From 100 to 1,000 kernels: growth in CPU to start and recover each", 1.5, cpu / few_cpu)


def floods(targets):
    def secs_each(count):
        with c_host() as server:
            kernel = server.attach(server.open_session("echo"))
            kernel.run("x")
            began = time.perf_counter()
            assert len(kernel.run(f"flood {count}")) == count
            return (time.perf_counter() - began) / count

    few, many = secs_each(10_000), secs_each(100_000)
    targets.add("Time for each of 100,000 messages, µs", None, many * 1e6)
    targets.add("From 10,000 to 100,000 messages: growth in time for each", 1.5, many / few)


def run(rounds):
    targets = Targets()
    for _ in range(rounds):
        for measure in (round_trips, deliver, crowds, floods):
            measure(targets)
    return targets.table(), None

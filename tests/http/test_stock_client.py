"""@jupyterlab/services, the client inside JupyterLab, under Node."""

import json

from support.programs import node_modules, run


def play(scenario, client):
    return json.loads(run("node", node_modules() / "services.js", scenario, client.url, timeout=90))


def test_it_survives_the_loss_of_a_c_hosts_kernel(c_client):
    seen = play("loss", c_client)
    assert seen["first"] == ["ok", "one"]
    assert seen["second"] == ["error", "halfway", "KernelLost"]
    assert seen["reasons"] == ["lost"]
    assert seen["third"] == ["ok", "three"]
    lifecycle = c_client.model(seen["id"])["lifecycle"]
    assert (lifecycle["run"], lifecycle["losses"], lifecycle["crashes"]) == (2, 1, 0)


def test_it_runs_interrupts_restarts_and_answers_input_on_ipykernel(client):
    assert play("ipykernel", client) == {
        "ran": ["ok", "42"],
        "interrupted": ["error", "looping", "KeyboardInterrupt"],
        "forgot": ["ok", "False"],
        "answered": ["ok", "'Io'"],
    }
    assert client.json("GET", "api/kernels") == []

"""The ganymede command and its settings."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.client import Client, result
from support.programs import BIN, daemon, run

from ganymede.config import ConfigError, read_config


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_sql_and_python_is_listed_and_stops_on_a_signal(ending, tmp_path):
    with daemon(cwd=tmp_path, stderr=subprocess.PIPE) as (process, url), Client(url) as client:
        assert result(client.kernel("sqlite").run("select 6 * 7 as n")).split() == ["n", "--", "42"]
        assert result(client.kernel("python3").run("6 * 7")) == "42"
        assert f"{url} :: {tmp_path}" in run(BIN / "jupyter", "server", "list")
        children = psutil.Process(process.pid).children()
        process.send_signal(ending)
        assert (process.wait(30), process.stdout.read(), process.stderr.read()) == (0, "", "")
    assert children
    assert not any(child.is_running() for child in children)
    assert list(Path(os.environ["JUPYTER_RUNTIME_DIR"]).iterdir()) == []


def test_flags_beat_the_file_as_people_save_it(tmp_path):
    (tmp_path / "notes").mkdir()
    lines = ['token = "from-file"', 'base_url = "from-file"', 'root_dir = "notes"', "local_kernels = false"]
    (tmp_path / "g.toml").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    with (
        daemon("--config", tmp_path / "g.toml", "--base-url", "/from-flag") as (_, url),
        Client(url) as client,
    ):
        assert url.endswith("/from-flag/?token=from-file")
        assert list(client.json("GET", "api/kernelspecs")["kernelspecs"]) == ["sqlite"]
        (listed,) = run(BIN / "jupyter", "server", "list", "--json").splitlines()
        assert json.loads(listed)["root_dir"] == str(tmp_path / "notes")


@pytest.mark.parametrize(("text", "named"), [("restart_limits = 1", "restart_limits"), ("port = ", "g.toml")])
def test_a_bad_file_is_one_clear_line(tmp_path, text, named):
    (tmp_path / "g.toml").write_text(text)
    done = subprocess.run(
        [BIN / "ganymede", "serve", "--config", tmp_path / "g.toml"], capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, named in line) == (1, "", True)


@pytest.mark.parametrize(
    "keys",
    [
        {"port": 65536},
        {"port": True},
        {"port": 1.5},
        {"ip": "nonsense"},
        {"testing": "false"},
        {"restart_limit": -1},
        {"restart_limit": None},
        {"restart_after_loss": "later"},
        {"startup_timeout_secs": 0},
        {"cull_idle_secs": float("nan")},
        {"allow_origins": "https://example.org"},
        {"allow_origins": ["example.org"]},
        {"base_url": "/a?b"},
        {"static_dir": 3},
        {"token": "", "ip": "0.0.0.0"},
    ],
    ids=str,
)
def test_a_bad_value_is_named(keys):
    with pytest.raises(ConfigError, match=f"^{next(iter(keys))} "):
        read_config(keys)


def test_the_token_is_random_and_never_shown(monkeypatch):
    monkeypatch.setenv("JUPYTER_TOKEN", "")
    config = read_config({})
    assert len(config.token) >= 32
    assert config.token != read_config({}).token
    assert config.token not in repr(config)
    with pytest.raises(ConfigError) as error:
        read_config({"token": "my secret"})
    assert "secret" not in str(error.value)

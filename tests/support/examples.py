"""Building and running the example hosts."""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import cache

from support.programs import BIN, PROJECT, building, missing, need, run, running


def build(example):
    need("cc")
    target = f"build/{example}/app"
    with building(example):
        run(need("make"), "--assume-old=setup", f"BIN={BIN}", target, cwd=PROJECT)
    return PROJECT / target


@cache
def quickjs_program():
    if not (PROJECT / "build/quickjs-env/lib/quickjs/libquickjs.a").exists():
        need("micromamba")
    return build("quickjs")


@cache
def webview_program():
    for library in ("webkit2gtk-4.1", "json-glib-1.0"):
        if subprocess.run([need("pkg-config"), "--exists", library]).returncode:
            missing(library)
    return build("webview")


@contextmanager
def virtual_display():
    """The environment of a program that is to show its windows there."""
    command = [need("Xvfb"), "-displayfd", "1", "-screen", "0", "1200x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as xvfb:
        try:
            number = xvfb.stdout.readline().strip()
            assert number, "Xvfb did not start"
            yield os.environ | {
                "DISPLAY": f":{number}",
                "GDK_BACKEND": "x11",
                "NO_AT_BRIDGE": "1",
                "WEBKIT_DISABLE_COMPOSITING_MODE": "1",
            }
        finally:
            xvfb.terminate()


def command_for(program, root_dir, **config):
    return [program, json.dumps({"root_dir": root_dir} | config, default=str)]


def quickjs_app(root_dir, **config):
    """Its kernel is named `quickjs`."""
    return running(command_for(quickjs_program(), root_dir, **config))


@contextmanager
def webview_app(root_dir, *, program=None, **config):
    """Its kernel is named `javascript`."""
    command = command_for(program or webview_program(), root_dir, **config)
    with virtual_display() as env, running(command, env=env) as app:
        yield app

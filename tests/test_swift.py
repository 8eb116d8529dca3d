"""The Swift package's own tests, and the manual's Swift app."""

import json
import os
import re
import shutil

import attrs
import pytest
from support.client import Client, content_of, result
from support.programs import PROJECT, run, running
from support.shipping import manual, with_swift

from ganymede.config import Config

pytestmark = pytest.mark.timeout(600)


def test_swift_test_passes(swift_products, lab_bundle):
    command = ["swift", "test", "--skip-build", "--scratch-path", swift_products]
    report = run(*with_swift("env", f"GANYMEDE_BUNDLE={lab_bundle}", *command), cwd=PROJECT)
    written = sum(path.read_text().count("    func test") for path in PROJECT.glob("swift/Tests/*/*.swift"))
    assert f"Executed {written} tests, with 0 failures" in report


def test_the_manuals_app_is_built_from_an_empty_folder_and_runs(lab_bundle, tmp_path):
    (tmp_path / "Sources").mkdir()
    (tmp_path / "Sources/main.swift").write_text(manual("kernels.md", "swift")[0])
    (tmp_path / "Package.swift").write_text(
        manual("shipping.md", "swift")[0].replace("../Ganymede", str(PROJECT))
    )
    bundling, *building, program = manual("shipping.md", "sh")[2].splitlines()
    os.renames(shutil.copytree(lab_bundle, tmp_path / "copy"), tmp_path / bundling.split()[2])
    run(*with_swift("sh", "-ec", "\n".join(building)), cwd=tmp_path)
    with (
        running(with_swift("stdbuf", "--output=L", tmp_path / program), cwd=tmp_path / "Sources") as (_, url),
        Client(url) as client,
    ):
        kernel = client.kernel("tally")
        assert [result(kernel.run(code)) for code in ("40.5", "1.5")] == ["40.5", "42.0"]
        assert content_of(kernel.run("x"), "error")["ename"] == "NotANumber"
        assert content_of(kernel.run("\ud800"), "error")["ename"] == "BadRequest"


def test_kernels_that_have_all_of_swifts_threads_can_be_interrupted(swift_products, lab_bundle, tmp_path):
    config = json.dumps({"root_dir": str(tmp_path)})
    command = with_swift(swift_products / "debug/ConformanceHost", lab_bundle, config)
    with running(command) as (_, url), Client(url) as client:
        kernels = [client.kernel("subject") for _ in os.sched_getaffinity(0)]
        requests = [kernel.execute("spin") for kernel in kernels]
        kernels[0].until("stream")
        for kernel in kernels:
            kernel.send("interrupt_request", channel="control")
        for kernel, request in zip(kernels, requests, strict=True):
            assert content_of(kernel.finish(request), "execute_reply")["status"] != "ok"


def test_settings_has_every_setting():
    source = (PROJECT / "swift/Sources/Ganymede/Settings.swift").read_text()
    keys = re.search(r"(?s)enum CodingKeys.*?\n(.*?)}", source)[1]
    named = {*re.findall(r'"(\w+)"', keys), *re.search(r"case (.*)", keys)[1].split(", ")}
    assert named == {key.name for key in attrs.fields(Config)}

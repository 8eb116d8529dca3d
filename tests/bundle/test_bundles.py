"""`ganymede bundle`, and C apps on what it writes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect
from support.client import Client, eventually, result
from support.notebooks import cells_in, text_of, write_notebook
from support.programs import BIN, PROJECT, TESTS, build_c, need, run, running
from support.shipping import bundle, made_once, manual, mebibytes, on_a_bare_machine

import ganymede

PYTHON = f"python3.{sys.version_info.minor}"
AT = "/My App é"


@pytest.fixture(scope="session")
def small_bundle(tmp_path_factory):
    return made_once(tmp_path_factory, "small-bundle", bundle)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/root").mkdir(parents=True)
    return tmp_path / "data"


def config_in(data, **more):
    return json.dumps(
        {"root_dir": str(data / "root"), "state_dir": str(data / "state"), "testing": True} | more
    )


def run_in_lab(window, url, root, kernel, sources, last_result):
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
    write_notebook(root / "a.ipynb", dict(zip("ab", sources, strict=True)), metadata=metadata)
    with Client(url) as client:
        window.open(client, "a.ipynb").command("notebook:run-all-cells")
        expect(window.output(1)).to_contain_text(last_result)
        eventually(lambda: text_of(cells_in(root / "a.ipynb")["b"]) == last_result)
        window.page.close()


def located_host(folder, library_folder, rpath=None):
    flags = [f"-L{library_folder}", f"-Wl,-rpath,{rpath or library_folder}", "-lganymede", "-pthread"]
    return build_c("c/located_host.c", folder, libs=flags)


def test_sizes(small_bundle, lab_bundle):
    assert mebibytes(small_bundle) <= 50
    assert mebibytes(small_bundle) + 10 < mebibytes(lab_bundle) <= 70


def test_the_manuals_c_app_runs_a_notebook_moved_read_only_and_with_no_python(tmp_path, data, new_window):
    (app := tmp_path / "app").mkdir()
    (app / "app.c").write_text(manual("kernels.md", "c")[0])
    steps = manual("shipping.md", "sh")[1].removesuffix("./app\n")
    run("sh", "-ec", steps, cwd=app, env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"})
    command = [*on_a_bare_machine(app, AT, data, "libjansson.so.4"), f"{AT}/app", config_in(data, lab=True)]
    with running(command) as (_, url):
        run_in_lab(new_window(), url, data / "root", "tally", ["40.5", "1.5"], "42")


def test_so_does_one_with_its_libraries_in_a_frameworks_folder(lab_bundle, tmp_path, data, new_window):
    app, python = tmp_path / "app", "Frameworks/Python.framework/Python"
    shutil.copytree(lab_bundle, app / "Resources/python", copy_function=os.link)
    os.renames(app / "Resources/python/lib/libganymede.so", app / "Frameworks/G.framework/libganymede.so")
    os.renames(app / f"Resources/python/lib/lib{PYTHON}.so.1.0", app / python)
    located_host(app, app / "Frameworks/G.framework", "$ORIGIN/Frameworks/G.framework")
    arguments = [f"{AT}/Resources/python", f"{AT}/{python}", config_in(data, lab=True)]
    with running([*on_a_bare_machine(app, AT, data), f"{AT}/located_host", *arguments]) as (_, url):
        run_in_lab(new_window(), url, data / "root", "echo", ["add 40", "add 2"], "42")


def test_a_bundle_from_a_recent_conda_python_runs_alone_too(recent_bin, tmp_path, data):
    out = bundle(tmp_path / "app", bin_folder=recent_bin)
    located_host(out, out / "lib", "$ORIGIN/lib")
    command = [*on_a_bare_machine(out, AT, data), f"{AT}/located_host", "-", "-", config_in(data)]
    shutil.copy(PROJECT / "docs/orbit.ipynb", data / "root")
    with running(command) as (_, url), Client(url) as client:
        assert result(client.kernel("echo").run("hello")) == "hello"
        client.json("PUT", "api/collaboration/session/orbit.ipynb", {"format": "json", "type": "notebook"})
    assert mebibytes(out) <= 50
    assert (out / "licenses/libcrypto.txt").stat().st_size > 1000


def cut(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[: len(content) // 2])


BREAKAGES = {
    "lib/python3.*/encodings": (shutil.rmtree, "standard library is missing or damaged"),
    "lib/python3.*/encodings/aliases.pyc": (cut, "standard library is missing or damaged"),
    "lib/python3.*/lib-dynload": (shutil.rmtree, "No module named"),
    "lib/python3.*/lib-dynload/_ssl.*": (cut, "has been cut short"),
    "lib/python3.*/native/*crypto*": (cut, "has been cut short"),
    "lib/python3.*/site-packages": (shutil.rmtree, "neither a whole bundle"),
    "lib/python3.*/site-packages/trio": (shutil.rmtree, "No module named 'trio'"),
    "lib/python3.*/site-packages/ganymede/server.pyc": (cut, "could not import ganymede"),
    "lib/libpython*": (cut, "has been cut short"),
    "lib/libpython3*": (os.unlink, "Give its path to ganymede_runtime_locate"),
}


def error_of(*command):
    error, alive = run(*command, stdin=subprocess.DEVNULL, env={}).splitlines()
    assert alive == "alive"
    return error


@pytest.mark.parametrize("part", BREAKAGES)
def test_a_broken_bundle_gives_an_error_and_the_host_lives(small_bundle, tmp_path, data, part):
    broken = shutil.copytree(small_bundle, tmp_path / "broken", copy_function=os.link)
    spoil, said = BREAKAGES[part]
    spoil(next(broken.glob(part)))
    assert said in error_of(located_host(tmp_path, broken / "lib"), "-", "-", config_in(data))


def test_a_wrong_place_or_setting_is_named(small_bundle, recent_bin, tmp_path, data):
    host, config = located_host(tmp_path, small_bundle / "lib"), config_in(data)
    other_python = next((recent_bin / "python").resolve().parents[1].glob("lib/libpython3.*.so.1.0"))
    assert "There is no folder /nowhere" in error_of(host, "/nowhere", "-", config)
    assert "is not a whole bundle" in error_of(host, data, "-", config)
    (tmp_path / "a:b").mkdir()
    assert "a path that has a colon" in error_of(host, tmp_path / "a:b", "-", config)
    assert "There is no file /nowhere" in error_of(host, small_bundle, "/nowhere", config)
    assert "not Python's library" in error_of(host, small_bundle, small_bundle / "lib/libganymede.so", config)
    assert f"packages are for Python {PYTHON[6:]}, and" in error_of(host, small_bundle, other_python, config)
    assert "Make the bundle with --lab" in error_of(host, "-", "-", config_in(data, lab=True))


def test_a_library_of_another_version_is_refused(small_bundle, tmp_path, data):
    sources = shutil.copytree(PROJECT / "src/ganymede/abi/c", tmp_path / "c")
    header = sources / "ganymede.h"
    header.write_text(header.read_text().replace(f'"{ganymede.__version__}"', '"9.9"'))
    host = tmp_path / "host"
    run(need("cc"), f"-I{sources}", *sources.glob("*.c"), TESTS / "c/located_host.c", "-o", host)
    assert "the library is from Ganymede 9.9" in error_of(host, small_bundle, "-", config_in(data))


def test_pkg_config_finds_an_installed_library_too(tmp_path):
    env = os.environ | {"PKG_CONFIG_PATH": f"{sys.prefix}/lib/pkgconfig"}
    assert run(need("pkg-config"), "--modversion", "ganymede", env=env).strip() == ganymede.__version__
    flags = run("pkg-config", "--cflags", "--libs", "ganymede", env=env).split()
    run("cc", TESTS / "smoke.c", "-o", tmp_path / "smoke", *flags, f"-Wl,-rpath,{sys.prefix}/lib")
    assert run(tmp_path / "smoke", cwd=tmp_path) == "ok\n"


def test_each_package_has_its_licence(lab_bundle):
    packages = {f"{info.stem}.txt" for info in lab_bundle.glob("lib/*/site-packages/*.dist-info")}
    assert {*packages, f"{PYTHON}.txt", "lab-javascript.txt"} <= set(os.listdir(lab_bundle / "licenses"))
    assert (lab_bundle / f"licenses/ganymede-{ganymede.__version__}.txt").read_text() == (
        PROJECT / "LICENSE"
    ).read_text()


def write_wheel(folder, name, tag, files=(), requires=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1.0-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n{requires}")
        for path in files:
            wheel.writestr(path, f"FOR = {tag!r}")


def test_wheels_are_added_for_the_platform_that_they_suit(recent_bin, tmp_path):
    wheels, out = tmp_path / "wheels", tmp_path / "out"
    theme = "share/jupyter/labextensions/theme/package.json"
    write_wheel(wheels, "theme", "py3-none-any", [f"theme-1.0.data/data/{theme}"], "Requires-Dist: absent\n")
    for platform in ("ios_13_0_arm64_iphoneos", "android_24_arm64_v8a"):
        write_wheel(wheels, "native", f"cp313-abi3-{platform}", ["native/__init__.py"])
    command = [recent_bin / "ganymede", "bundle", out, "--wheels", wheels]

    for platform, chosen in (("ios_16_0_arm64_iphoneos", "ios_13_0"), ("android-28-arm64-v8a", "android_24")):
        done = subprocess.run([*command, "--platform", platform], capture_output=True, text=True, check=True)
        assert done.stderr == "Warning: theme needs absent, which is not in the bundle.\n"
        assert chosen in next(out.glob("lib/*/site-packages/native/__init__.py")).read_text()
        assert (out / theme).exists()
        (out / ".DS_Store").touch()

    (added := out / "share/mine.txt").touch()
    assert "has share/mine.txt" in subprocess.run(command, capture_output=True, text=True).stderr
    added.unlink()
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, "No wheel of native" in refused.stderr) == (1, True)
    assert (out / theme).exists()
    assert sorted(os.listdir(tmp_path)) == ["out", "wheels"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [([], "has lib, which is not a bundle's"), (["--platform", "ios"], "such as ios_16_0")],
)
def test_a_refusal_leaves_the_folder_alone(tmp_path, flags, said):
    (tmp_path / "lib").mkdir()
    done = subprocess.run([BIN / "ganymede", "bundle", tmp_path, *flags], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr, os.listdir(tmp_path)) == (1, True, ["lib"])

"""The tools. Their docstrings are what an agent reads."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from trio.to_thread import run_sync

from ganymede.extensions.mcp import presenting
from ganymede.extensions.mcp.api import Api, ServerRefused, clean_path, in_route
from ganymede.extensions.mcp.outputs import output_text
from ganymede.extensions.mcp.presenting import CHARACTERS_PER_ANSWER, Content, as_text, present
from ganymede.protocol.jsontext import Json
from ganymede.protocol.version import __version__

FOLDERS_SEARCHED = 200
NOTEBOOKS_LISTED = 500
LOG_LINES = 100
WARNINGS_SHOWN = 20
CELLS_REPORTED = 200

INSTRUCTIONS = """Jupyter notebooks, which a person may have open too. Paths start at the server's root.
Call open_notebook before running cells. If a cell fails with KernelLost, the system stopped the
kernel: outputs are safe, but variables are gone until you call plan_restore and then run_restore."""


class _StrictServer(MCPServer):
    """The SDK ignores an unknown argument, so `cell_id` in place of `cell_ids` would run every cell."""

    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **options: Any) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := arguments.keys() - known):
                raise ToolError(
                    f"{name} has no argument {min(unknown)[:100]!r}. It takes: {', '.join(known)}."
                )
        return await super().call_tool(name, arguments, *rest, **options)


def build_server(url: Callable[[], str]) -> MCPServer:
    server = _StrictServer("ganymede", version=__version__, instructions=INSTRUCTIONS, log_level=None)
    for name, tool in inspect.getmembers(Tools(Api(url)), inspect.iscoroutinefunction):
        if not name.startswith("_"):
            hints = ToolAnnotations(read_only_hint=name.startswith(("list_", "read_", "plan_", "wait_")))
            server.add_tool(
                tool, description=inspect.getdoc(tool), annotations=hints, structured_output=False
            )
    return server


class Tools:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def list_kernelspecs(self) -> str:
        """The kinds of kernel on offer, with where each runs and its capabilities."""
        listing = await self._api.call("GET", "kernelspecs")
        specs = [
            {
                "name": name,
                "origin": model["origin"],
                "capabilities": model["spec"]["metadata"].get("capabilities", {}),
            }
            | {key: model["spec"][key] for key in ("display_name", "language")}
            for name, model in listing["kernelspecs"].items()
        ]
        return as_text({"default": listing["default"], "kernelspecs": specs})

    async def list_notebooks(self, folder: str = "", offset: int = 0) -> str:
        """The notebooks in a folder and under it."""
        notebooks, folders = [], deque([folder])
        for _ in range(FOLDERS_SEARCHED):
            if not folders:
                break
            entries = (
                await self._api.call("GET", f"contents/{in_route(folders.popleft())}", type="directory")
            )["content"]
            notebooks += [entry["path"] for entry in entries if entry["type"] == "notebook"]
            folders += [entry["path"] for entry in entries if entry["type"] == "directory"]
        listing: Json = {"notebooks": notebooks[offset : offset + NOTEBOOKS_LISTED]}
        if (end := offset + NOTEBOOKS_LISTED) < len(notebooks):
            listing["more"] = f"{len(notebooks) - end} more: list_notebooks with offset={end}"
        return as_text(listing | {"folders_not_searched": list(folders)[:FOLDERS_SEARCHED]})

    async def open_notebook(self, path: str, kernel: str | None = None) -> Content:
        """Gives a notebook a kernel, or joins the one it has, and reads it. Creates it if there is none.

        `kernel` is a kernelspec's name, by default the notebook's own. It never replaces a running kernel.
        """
        path, route = clean_path(path), f"contents/{in_route(path)}"
        if not path.lower().endswith(".ipynb"):
            raise ToolError("A notebook's name ends in .ipynb")
        try:
            named = (await self._api.call("GET", route))["content"]["metadata"].get("kernelspec")
        except ServerRefused as refusal:
            if refusal.status != 404:
                raise
            name = kernel or (await self._api.call("GET", "kernelspecs"))["default"]
            model = await self._api.call("GET", f"kernelspecs/{in_route(name)}")
            named = {"name": model["name"]} | {
                key: model["spec"][key] for key in ("display_name", "language")
            }
            empty = {"cells": [], "metadata": {"kernelspec": named}, "nbformat": 4, "nbformat_minor": 5}
            await self._api.call("PUT", route, {"type": "notebook", "content": empty})
        wanted = {"name": kernel or (named.get("name") if isinstance(named, dict) else None)}
        session = await self._api.call(
            "POST", "sessions", {"path": path, "name": path.rpartition("/")[2], "kernel": wanted}
        )
        facts = {"kernel": session["kernel"]} | await self._word_of_a_loss(session["kernel"]["id"])
        return await run_sync(present, facts, await self._cells(path))

    async def read_notebook(self, path: str, from_cell: str | None = None) -> Content:
        """A notebook's cells, with their ids, versions and outputs. Long ones are cut."""
        cells = await self._cells(path)
        start = next(
            (position for position, cell in enumerate(cells) if from_cell in (None, cell["id"])), None
        )
        if start is None and from_cell:
            raise ToolError(f"The notebook has no cell {from_cell!r}.")
        return await run_sync(present, {}, cells[start:])

    async def read_cell(
        self,
        path: str,
        cell_id: str,
        part: Literal["output", "source"] = "output",
        offset: int = 0,
        first_image: int = 0,
    ) -> Content:
        """More of one cell's output or source, from a character offset. Images are counted from 0."""
        (cell,) = await self._cells(path, cell_id)
        text = cell["source"] if part == "source" else await run_sync(output_text, cell)
        excerpt = presenting.excerpt(part, text, max(offset, 0), CHARACTERS_PER_ANSWER)
        has_images = part == "output" and (first_image or not offset)
        images = await run_sync(presenting.images_of, [cell], max(first_image, 0)) if has_images else []
        return [as_text({"id": cell_id, "version": cell["version"]} | excerpt), *images]

    async def add_cell(
        self,
        path: str,
        source: str,
        cell_type: Literal["code", "markdown", "raw"] = "code",
        before: str | None = None,
    ) -> str:
        """Adds a cell before the one with this id, or at the end. It does not run it."""
        cell = await self._api.call(
            "POST",
            f"cells/{in_route(path)}",
            {"source": source, "cell_type": cell_type, "before": before},
            save_if_large=False,
        )
        return as_text({key: cell[key] for key in ("id", "version", "save_error") if key in cell})

    async def edit_cell(self, path: str, cell_id: str, version: str, source: str) -> str:
        """Replaces a cell's source. Refused if the cell has changed since you read this `version` of it."""
        cell = await self._api.call(
            "PATCH",
            f"cells/{in_route(path)}",
            {"source": source},
            id=cell_id,
            version=version,
            save_if_large=False,
        )
        return as_text({key: cell[key] for key in ("id", "version", "save_error") if key in cell})

    async def delete_cell(self, path: str, cell_id: str, version: str) -> str:
        """Deletes a cell. Refused if it has changed since you read this `version` of it."""
        unsaved = await self._api.call(
            "DELETE", f"cells/{in_route(path)}", id=cell_id, version=version, save_if_large=False
        )
        return as_text({"deleted": cell_id} | (unsaved or {}))

    async def run_cells(
        self, path: str, cell_ids: list[str] | None = None, timeout_secs: float = 30
    ) -> Content:
        """Runs these cells, or all, stopping at the first error, and gives their outputs.

        When the timeout passes they go on running: you get the output so far, and a request to wait for.
        """
        body = {"path": path, "cells": "all" if cell_ids is None else cell_ids, "save_if_large": False}
        return await self._start(await self._kernel_of(path), "execute", body, timeout_secs)

    async def wait_for_cells(self, request: str, timeout_secs: float = 30) -> Content:
        """Waits some more for cells that were still running, and gives their outputs."""
        kernel_id, _, job_id = request.partition(":")
        route = f"kernels/{in_route(kernel_id)}/requests/{in_route(job_id)}"
        job = await self._api.wait(route, timeout_secs)
        facts: Json = {
            key: job[key]
            for key in ("status", "failed", "input_request", "incomplete", "save_error")
            if job.get(key)
        }
        if asked := facts.get("input_request"):
            facts["input_request"] = {
                "prompt": str(asked.get("prompt"))[:1000],
                "password": bool(asked.get("password")),
            }
        if job["error"]:
            facts["error"] = {
                key: str(value)[:1000] for key, value in job["error"].items() if key != "traceback"
            }
            if not job["is_restore"]:
                facts |= await self._word_of_a_loss(kernel_id)
        if not _has_ended(job):
            facts |= {
                "request": request,
                "next": "answer_input" if "input_request" in job else "wait_for_cells",
            }
        reached = [*job["ran"], job["failed"], job["current"] if job["has_begun"] else None][-CELLS_REPORTED:]
        if job["is_restore"]:  # Its cells show their saved outputs, which say nothing of how it went.
            facts, reached = facts | presenting.restore_progress(job), [job["failed"]]
        ids = [cell_id for cell_id in dict.fromkeys(reached) if cell_id]
        cells = await self._cells(job["path"], *ids, skip_missing=True) if ids and job["path"] else []
        return await run_sync(present, facts, cells)

    async def answer_input(self, request: str, text: str, timeout_secs: float = 30) -> Content:
        """Answers the prompt that your request's cell is waiting on, and waits for it some more."""
        kernel_id, _, job_id = map(in_route, request.partition(":"))
        if "input_request" not in await self._api.call("GET", f"kernels/{kernel_id}/requests/{job_id}"):
            raise ToolError("This request is not waiting for input.")
        async with self._api.cancelling(f"kernels/{kernel_id}/requests/{job_id}"):
            await self._api.call("POST", f"kernels/{kernel_id}/input", {"input": text})
            return await self.wait_for_cells(request, timeout_secs)

    async def interrupt_kernel(self, path: str) -> str:
        """Interrupts whatever the notebook's kernel is running, whoever started it, and empties its queue."""
        await self._api.call("POST", f"kernels/{await self._kernel_of(path)}/interrupt")
        return as_text({"interrupted": True})

    async def restart_kernel(self, path: str) -> str:
        """Restarts the notebook's kernel. Its variables are gone for good, and no Restore is offered."""
        return as_text(await self._api.call("POST", f"kernels/{await self._kernel_of(path)}/restart"))

    async def read_kernel_log(self, path: str, kernel_id: str | None = None) -> str:
        """The end of the kernel's log: stdout, stderr and restarts. `kernel_id` picks a dead one."""
        route = f"kernels/{in_route(kernel_id) if kernel_id else await self._kernel_of(path)}/log"
        lines = (await self._api.call("GET", route))["lines"][-LOG_LINES:]
        return "\n".join(f"{line['time']} {line['source']}: {line['text']}" for line in lines)[
            -CHARACTERS_PER_ANSWER:
        ]

    async def plan_restore(self, path: str, offset: int = 0) -> str:
        """After a loss, or a stop of the server: the steps that would rebuild the state. Runs nothing.

        Steps run in the order of their numbers. Those whose code the notebook no longer has are listed first,
        marked `gone`: check that they should run again. `offset` reads on in a long plan.
        """
        session = await self._session_of(path)
        route = (
            f"kernels/{session['kernel']['id']}/restore"
            if session
            else f"restore/{in_route(clean_path(path))}"
        )
        return as_text(presenting.plan(await self._api.call("GET", route), max(offset, 0)))

    async def run_restore(
        self,
        path: str,
        version: str | None = None,
        skip: list[int] | None = None,
        mode: Literal["history", "latest"] | None = None,
        from_step: int | None = None,
        timeout_secs: float = 30,
    ) -> Content:
        """Runs the plan's steps again on a fresh run, side effects and all. Saved outputs stay as they are.

        Pass the `version` that you read, so that a plan that has changed is refused. `skip` leaves steps out.
        The mode `latest` runs each cell once, as it is now. `from_step` goes on after a Restore that stopped.
        """
        body = {"version": version, "skip": skip, "mode": mode, "from": from_step}
        kernel_id = await self._kernel_of(path)
        if not (await self._api.call("GET", f"kernels/{kernel_id}/restore"))["reason"]:
            raise ToolError("There is nothing to restore: no state was lost, or it is back already.")
        return await self._start(kernel_id, "restore", body, timeout_secs)

    async def run_notebook(
        self,
        path: str,
        params: dict[str, Any] | None = None,
        kernel: str | None = None,
        timeout_secs: float = 30,
    ) -> str:
        """Runs a copy of a notebook from the top on a fresh kernel, with parameters. Gives its results."""
        run = await self._api.begin("runs", {"path": path, "params": params, "kernel": kernel})
        async with self._api.cancelling(f"runs/{run['id']}"):
            return await self._read_run(run["id"], timeout_secs, 0, run["warnings"][:WARNINGS_SHOWN])

    async def wait_for_run(self, run_id: str, timeout_secs: float = 30, offset: int = 0) -> str:
        """Waits some more for a run that was still queued or running. `offset` reads on in a long record."""
        return await self._read_run(run_id, timeout_secs, max(offset, 0), [])

    async def _read_run(self, run_id: str, timeout_secs: float, offset: int, warnings: list[str]) -> str:
        record = await self._api.wait(f"runs/{in_route(run_id)}", timeout_secs)
        if error := record["error"]:
            record["error"] = error | {
                "traceback": output_text({"outputs": [error | {"output_type": "error"}]})
            }
        text = as_text(record | ({"warnings": warnings} if warnings else {}))
        end = offset + CHARACTERS_PER_ANSWER
        return text[offset:end] + (
            f"\n[Cut. Call wait_for_run with offset={end}.]" if end < len(text) else ""
        )

    async def _start(self, kernel_id: str, route: str, body: Json, timeout_secs: float) -> Content:
        job = await self._api.begin(f"kernels/{kernel_id}/{route}", body)
        async with self._api.cancelling(f"kernels/{kernel_id}/requests/{job['request_id']}"):
            return await self.wait_for_cells(f"{kernel_id}:{job['request_id']}", timeout_secs)

    async def _cells(self, path: str, *ids: str, **query: bool) -> list[Json]:
        return list((await self._api.call("GET", f"cells/{in_route(path)}", None, id=ids, **query))["cells"])

    async def _word_of_a_loss(self, kernel_id: str) -> Json:
        plan = await self._api.call("GET", f"kernels/{in_route(kernel_id)}/restore")
        advice = (
            f"{plan['detail']} Its variables from before then are gone. Call plan_restore to get them back."
        )
        return {"restore": advice} if plan["steps"] else {}

    async def _session_of(self, path: str) -> Json | None:
        sessions = await self._api.call("GET", "sessions")
        return next((session for session in sessions if session["path"].strip("/") == clean_path(path)), None)

    async def _kernel_of(self, path: str) -> str:
        if session := await self._session_of(path):
            return str(session["kernel"]["id"])
        raise ToolError(
            f"{path} has no kernel. Call open_notebook; if its last kernel died, Restore is then on offer."
        )


def _has_ended(state: Json) -> bool:
    return state["status"] not in ("queued", "running")

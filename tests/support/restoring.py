"""A person who works in one notebook over HTTP."""

from support.notebooks import write_notebook


class Worker:
    def __init__(self, client, folder, kernel="python3", path="a.ipynb", cells=()):
        self.file = write_notebook(folder / path, cells)
        self.path, self._kernel_name = path, kernel
        self.join(client)

    def join(self, client):
        self.client = client
        self.id = client.open_session(self.path, self._kernel_name)["kernel"]["id"]
        return self

    def add(self, source):
        return self.client.json("POST", f"api/cells/{self.path}", {"source": source})["id"]

    def change(self, cell_id, source):
        """With no `source`, the cell is deleted."""
        route = f"api/cells/{self.path}"
        named = {
            "id": cell_id,
            "version": self.client.json("GET", route, params={"id": cell_id})["cells"][0]["version"],
        }
        self.client.json("PATCH" if source else "DELETE", route, source and {"source": source}, params=named)

    def start(self, cell_id):
        return self.client.submit(self.id, {"path": self.path, "cells": [cell_id]})

    def run(self, cell_id, *answers):
        return self.finish(self.start(cell_id), *answers)

    def do(self, source, *answers):
        """Runs it in a new cell, and returns that cell's id."""
        self.run(cell_id := self.add(source), *answers)
        return cell_id

    def finish(self, job, *answers):
        for answer in answers:
            self.client.poll(job, 300)
            self.client.json("POST", f"api/kernels/{self.id}/input", {"input": answer})
        return self.client.poll(job)

    def lose(self):
        run = self.client.model(self.id)["lifecycle"]["run"]
        self.client.end_run(self.id, "lost")
        self.client.poll(self.client.submit(self.id, {"code": ""}))  # It cuts short the wait for a new run.
        self.client.wait_for(self.id, run=run + 1)
        return self

    def plan(self):
        return self.client.plan(self.id)

    def sources(self):
        return [step["source"] for step in self.plan()["steps"]]

    def restore(self, *answers, **body):
        return self.finish(self.client.submit(self.id, body, "restore"), *answers)

    def value(self, code):
        """It is kept out of the history."""
        kernel = self.client.attach(self.id)
        messages = kernel.run(code, store_history=False)
        kernel.close()
        (shown,) = (m["content"] for m in messages if m["header"]["msg_type"] in ("execute_result", "error"))
        return shown["data"]["text/plain"] if "data" in shown else shown["ename"]

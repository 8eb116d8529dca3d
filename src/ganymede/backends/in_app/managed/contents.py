"""Fills in what a client or a host may leave out of a message, so that the other can count on it."""

import re

from ganymede.errors import BadInput
from ganymede.notebooks.ipynb import JSON_TYPE
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

LONGEST_WORD = 1000

_WORD = re.compile(r"\w*")


def error(name: str, text: str) -> Json:
    return of_error({"ename": name, "evalue": text})


def of_error(given: Json) -> Json:
    """Clients show only the traceback."""
    name, text = str(given.get("ename") or "Error"), str(given.get("evalue") or "")
    lines = jsontext.strings(given, "traceback") or [f"{name}: {text}" if text else name]
    return {"ename": name, "evalue": text, "traceback": lines}


def of_request(kind: str, given: Json) -> Json:
    """Raises BadInput."""
    if kind == "comm":
        jsontext.required(given, "comm_id", str)
        target = jsontext.optional(given, "target_name", str) or ""
        return given | {"target_name": target, "data": jsontext.optional(given, "data", dict) or {}}
    if kind in ("execute", "is_complete"):
        jsontext.required(given, "code", str)
    elif kind in ("complete", "inspect"):
        code, cursor = jsontext.required(given, "code", str), jsontext.optional(given, "cursor_pos", int)
        cursor = len(code) if cursor is None else min(max(cursor, 0), len(code))
        before = _first_word(code[max(cursor - LONGEST_WORD, 0) : cursor][::-1])[::-1]
        after = _first_word(code[cursor : cursor + LONGEST_WORD]) if kind == "inspect" else ""
        return given | {"cursor_pos": cursor, "word": before + after}
    return given


def of_output(msg_type: str, given: Json, execution_count: int) -> Json:
    """Raises BadInput for what would spoil a notebook."""
    match msg_type:
        case "stream":
            name = "stderr" if given.get("name") == "stderr" else "stdout"
            return {"name": name, "text": jsontext.required(given, "text", str)}
        case "display_data" | "update_display_data" | "execute_result":
            for kind, part in jsontext.required(given, "data", dict).items():
                lines = part if isinstance(part, list) else [part]
                if not (JSON_TYPE.fullmatch(kind) or all(isinstance(line, str) for line in lines)):
                    raise BadInput(f"the data for {kind} must be text")
            count = {"execution_count": execution_count} if msg_type == "execute_result" else {}
            return given | {"metadata": jsontext.optional(given, "metadata", dict) or {}} | count
        case "error":
            return of_error(given)
        case "clear_output":
            return {"wait": bool(given.get("wait"))}
        case "comm_open" | "comm_msg" | "comm_close":
            jsontext.required(given, "comm_id", str)
            if msg_type == "comm_open":
                jsontext.required(given, "target_name", str)
            return given | {"data": jsontext.optional(given, "data", dict) or {}}
        case "status" | "execute_input":
            raise BadInput(f"the server sends {msg_type} for a managed kernel")
    return given


def of_reply(kind: str, request: Json, given: Json) -> Json:
    """For one that is no error."""
    usual: Json = {}
    match kind:
        case "execute":
            usual = {"user_expressions": {}, "payload": []}
        case "complete":
            end = request["cursor_pos"]
            usual = {"matches": [], "cursor_start": end - len(request["word"]), "cursor_end": end}
            usual["metadata"] = {}
        case "inspect":
            usual = {"found": bool(given.get("data")), "data": {}, "metadata": {}}
        case "is_complete" if given.get("status", "ok") == "ok":
            return {"status": "unknown"}
        case "is_complete" if given["status"] == "incomplete":
            usual = {"indent": ""}
        case "history":
            usual = {"history": []}
        case "shutdown":
            usual = {"restart": bool(request.get("restart"))}
    return {"status": "ok"} | usual | given


def _first_word(text: str) -> str:
    word = _WORD.match(text)
    return word[0] if word else ""

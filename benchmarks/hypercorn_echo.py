"""The floor: hypercorn on trio with nothing behind it. It echoes a message, or sends a number of lines."""

import sys

import trio
from hypercorn.config import Config
from hypercorn.trio import serve


async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"[]"})
        return
    while not (event := await receive())["type"].endswith("disconnect"):
        if event["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        elif event["type"] == "websocket.connect":
            await send({"type": "websocket.accept"})
        else:
            for _ in range(int(event["text"]) if event["text"].isdigit() else 1):
                await send({"type": "websocket.send", "text": event["text"].ljust(460)})


trio.run(serve, app, Config.from_mapping(bind=f"127.0.0.1:{sys.argv[1]}"))

"""A tuned FastAPI route for embeddings: raw bytes, orjson, and the model on the event loop.

With batching, the texts that wait are sorted by length, and those within a fifth share a run.
"""

import asyncio
import base64
from pathlib import Path

import numpy as np
import orjson
import peer
import uvicorn
from fastapi import FastAPI, Request, Response
from tokenizers import Tokenizer

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
model = peer.Model()
settings = Tokenizer.from_file(Path(peer.MODEL).with_name("tokenizer.json"))
settings.padding = settings.truncation = None
tokenizer = settings.compile()
waiting: list[tuple[list[int], asyncio.Future]] = []


def embed(rows: list[list[int]]) -> np.ndarray:
    ids = np.zeros((len(rows), len(rows[-1])), np.int64)
    for place, row in zip(ids, rows, strict=True):
        place[: len(row)] = row
    mask = (ids != 0).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (mask[:, None].astype(np.float32) @ model.run(feed)["last_hidden_state"])[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def run_waiting() -> None:
    waiting.sort(key=lambda entry: len(entry[0]))
    while waiting:
        longest = 1.2 * len(waiting[0][0])
        batch = [entry for entry in waiting[: peer.MAX_BATCH] if len(entry[0]) <= longest]
        del waiting[: len(batch)]
        for (_, answer), vector in zip(batch, embed([ids for ids, _ in batch]), strict=True):
            answer.set_result(vector)


@app.post("/v1/embeddings")
async def embeddings(request: Request) -> Response:
    ids = tokenizer.encode(orjson.loads(await request.body())["input"]).ids
    if peer.MAX_BATCH == 1:
        (vector,) = embed([ids])
    else:
        loop = asyncio.get_running_loop()
        if not waiting:
            loop.call_later(0.001, run_waiting)
        waiting.append((ids, answer := loop.create_future()))
        vector = await answer
    data = [{"object": "embedding", "index": 0, "embedding": base64.b64encode(vector).decode()}]
    usage = {"prompt_tokens": len(ids), "total_tokens": len(ids)}
    reply = {"object": "list", "data": data, "model": "model", "usage": usage}
    return Response(orjson.dumps(reply), media_type="application/json")


uvicorn.run(app, host="127.0.0.1", port=peer.HTTP_PORT, log_level="warning")

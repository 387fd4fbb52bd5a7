"""A tuned FastAPI route: raw bytes, orjson, and the model on the event loop."""

import orjson
import peer
import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
model = peer.Model()


@app.post("/predict")
async def predict(request: Request) -> Response:
    outputs = model.run(peer.arrays(orjson.loads(await request.body())))
    text = orjson.dumps(outputs, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(text, media_type="application/json")


uvicorn.run(app, host="127.0.0.1", port=peer.HTTP_PORT, log_level="warning")

"""A web service around Classifier.

MODEL=m.onnx uvicorn service:app
curl --data-binary @cat.jpg -H 'Content-Type: application/octet-stream' localhost:8000/predict
"""

import os

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from adbic_runtime import Classifier, ImageError

MOST_BYTES = 50_000_000

app = FastAPI()
model = Classifier(os.environ["MODEL"])  # One serves every thread.


@app.post("/predict")
async def predict(request: Request) -> dict[str, object]:
    image = bytearray()
    async for chunk in request.stream():
        image += chunk
        if len(image) > MOST_BYTES:
            raise HTTPException(413, f"an image may have {MOST_BYTES} bytes")
    try:
        best = await run_in_threadpool(model.predict, bytes(image))
    except ImageError as error:
        raise HTTPException(422, str(error)) from error
    return {"label": best.label, "confidence": best.confidence, "top": best.top(3)}

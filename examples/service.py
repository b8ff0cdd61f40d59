"""A web service that classifies images and, on a learnable model, is taught more.

MODEL=m.onnx TEACH_TOKEN=secret uvicorn service:app
curl --data-binary @cat.jpg -H 'Content-Type: application/octet-stream' localhost:8000/predict
curl -F label=fox -F photos=@1.jpg -F photos=@2.jpg ... --oauth2-bearer secret localhost:8000/teach

Teaching needs the `learn` extra and python-multipart. Without TEACH_TOKEN, nobody may teach.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from adbic import AdbicError, Classifier, ImageError
from adbic_runtime.files import locked

MOST_BYTES = 50_000_000
MOST_STEP_BYTES = 500_000_000
TOKEN = os.environ.get("TEACH_TOKEN")

model = Classifier(os.environ["MODEL"])  # One serves every thread.


async def follow_the_file() -> None:
    """Another worker, `adbic train` or `adbic update` may write a new version."""
    while True:
        await asyncio.sleep(1)
        try:
            await run_in_threadpool(model.reload)
        except AdbicError as error:
            logging.warning("the old version still answers: %s", error)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    following = asyncio.create_task(follow_the_file())
    yield
    following.cancel()


app = FastAPI(lifespan=lifespan)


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


@app.post("/teach")
async def teach(request: Request) -> dict[str, object]:
    given = request.headers.get("authorization", "").encode()
    if not (TOKEN and secrets.compare_digest(given, f"Bearer {TOKEN}".encode())):
        raise HTTPException(403, "teaching needs the service's TEACH_TOKEN")
    if float(request.headers.get("content-length", "inf")) > MOST_STEP_BYTES:
        raise HTTPException(413, f"a step states its length, up to {MOST_STEP_BYTES} bytes")
    async with request.form() as form:
        label, files = form.get("label"), form.getlist("photos")
        # The library would take text for a path on this machine.
        if not isinstance(label, str) or any(isinstance(each, str) for each in files):
            raise HTTPException(422, "give one label, and files as photos")
        photos = [await each.read() for each in files]
    try:
        return await run_in_threadpool(learn, label, photos)
    except AdbicError as error:
        raise HTTPException(422, str(error)) from error


def learn(label: str, photos: list[bytes]) -> dict[str, object]:
    from adbic import Learner

    with locked(model.path):  # Steps take turns, so that none is lost.
        review = Learner.load(model.path).learn({label: photos}, out=model.path)
    model.reload()
    return {"classes": model.class_names, "doubts": review.doubts, "errors": review.errors}

"""The HTTP side of tenon-serve.

It stands in the place of Serve's proxy, which pours a body of any size into a replica before the
replica can refuse it, and which queues health checks behind inference.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tenon import _native, _serve_protocol
from tenon._errors import Error, InvalidArgument, MemoryLimitError, Unsupported
from tenon._ray_sizing import SizedModel, expect_to_fit
from tenon._serve_protocol import JSON_LENGTH

_NOT_READY = "no replica is running"
_FULL = "the queue is full"
# A client that vanished in the middle of its body would otherwise hold a place for ever.
_SILENT_SECONDS = 15


class _Refusal(Exception):
    def __init__(self, status: int, message: str, **figures: int) -> None:
        headers = {"Retry-After": "1"} if status == 503 else None
        self.response = JSONResponse({"error": message, **figures}, status, headers)


async def _report(request: Request, error: Exception) -> Response:
    match error:
        case _Refusal():
            return error.response
        case HTTPException():
            message = f"{error.detail}: {request.method} {request.url.path}"
            return JSONResponse({"error": message}, error.status_code, error.headers)
        case InvalidArgument() | Unsupported() | ClientDisconnect():
            return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": str(error)}, 500)


class Front:
    """Checks and sizes each request, so that only those that may fit reach a replica."""

    def __init__(self, name: str, model: SizedModel, body_limit: int) -> None:
        self._planner = model.planner()
        self._codec = _serve_protocol.Codec(name, self._planner)
        self._limit, self._body_limit = model.limit, body_limit

    def application(
        self, handle: DeploymentHandle, ready: Callable[[], bool], places: int
    ) -> Starlette:
        """`ready` tells at once whether any replica runs. At most `places` requests are held."""
        self._run, self._ready, self._places = handle.run, ready, asyncio.Semaphore(places)
        routes = [
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._readiness),
            Route("/v2/models/{name}", self._model_metadata),
            Route("/v2/models/{name}/ready", self._readiness),
            Route("/v2/models/{name}/infer", self._infer, methods=["POST"]),
        ]
        # Starlette logs only what falls through to the last of these.
        errors = _Refusal, HTTPException, ClientDisconnect, Error, Exception
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _report))

    def _check_name(self, request: Request) -> None:
        if (name := request.path_params.get("name")) not in (None, self._codec.name):
            raise _Refusal(404, f'no model is called "{name}"; this is "{self._codec.name}"')

    async def _server_metadata(self, request: Request) -> Response:
        about = {"name": "tenon", "version": _native.__version__}
        return JSONResponse({**about, "extensions": ["binary_tensor_data"]})

    async def _live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def _readiness(self, request: Request) -> Response:
        self._check_name(request)
        ready = self._ready()
        return JSONResponse({**request.path_params, "ready": ready}, 200 if ready else 400)

    async def _model_metadata(self, request: Request) -> Response:
        self._check_name(request)
        return JSONResponse(self._codec.metadata)

    async def _infer(self, request: Request) -> Response:
        self._check_name(request)
        if (encoding := request.headers.get("Content-Encoding", "identity")) != "identity":
            raise InvalidArgument(f"a Content-Encoding of {encoding} is not supported")
        self._check_length(int(request.headers.get("Content-Length", 0)))
        # Serve counts a request only once it has been read, which would leave bodies unbounded.
        if self._places.locked():
            raise _Refusal(503, _FULL)
        async with self._places:
            return await self._answer(request)

    async def _answer(self, request: Request) -> Response:
        body = await self._read(request)
        call = await asyncio.to_thread(self._codec.decode, body, request.headers.get(JSON_LENGTH))
        plan = await asyncio.to_thread(self._planner.plan, call.feed, outputs=list(call.outputs))
        try:
            expect_to_fit("the request", plan.minimum_bytes, self._limit)
            results = await self._results(request, call)
        except MemoryLimitError as error:
            # A replica, which meets the limit only where shapes depend on data, omits the weights.
            needed = self._limit + error.needed_bytes - error.available_bytes
            raise _Refusal(413, str(error), needed_bytes=needed, limit_bytes=self._limit) from None
        content, json_length = await asyncio.to_thread(self._codec.encode, call, results)
        if json_length is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {JSON_LENGTH: str(json_length)}, "application/octet-stream")

    async def _read(self, request: Request) -> bytearray:
        body = bytearray()
        chunks = request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(chunks), _SILENT_SECONDS):
                self._check_length(len(body) + len(chunk))
                body += chunk
        except TimeoutError:
            raise _Refusal(408, f"no more of the body came for {_SILENT_SECONDS} s") from None
        return body

    def _check_length(self, size: int) -> None:
        if size > (limit := self._body_limit):
            message = f"the body has at least {size} bytes, but the body limit is {limit}"
            raise _Refusal(413, message, needed_bytes=size, limit_bytes=limit)

    async def _results(self, request: Request, call: _serve_protocol.Request) -> list[Any]:
        if not self._ready():
            raise _Refusal(503, _NOT_READY)
        try:
            response = self._run.remote(list(call.outputs), call.feed)
            answer = asyncio.ensure_future(response)
            # Serve would keep a request in its queue for ever, wanted or not.
            while not (await asyncio.wait([answer], timeout=1))[0]:
                if not self._ready() or await request.is_disconnected():
                    response.cancel()
                    answer.cancel()
                    await asyncio.gather(answer, return_exceptions=True)
                    raise _Refusal(503, _NOT_READY)
            return answer.result()
        except BackPressureError:
            raise _Refusal(503, _FULL) from None
        except (RayActorError, DeploymentUnavailableError):
            raise _Refusal(503, "the replica stopped before it answered") from None
        except RayTaskError as error:
            raise error.cause from None

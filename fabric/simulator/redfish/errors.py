"""Turns each way a request can fail into a Redfish error reply."""

from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import UnknownDeviceError, ViolationError

Body = TypeVar("Body")


class RequestError(ChassisError):
    """`message_id` is from DMTF's Base registry."""

    def __init__(self, status: int, message_id: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message_id = message_id


async def parse_body(request: Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except msgspec.ValidationError as error:
        raise RequestError(400, "PropertyValueError", f"The body is not valid: {error}.") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError, ClientDisconnect) as error:
        raise RequestError(400, "MalformedJSON", f"The body is not JSON: {error}.") from error


async def error_reply(request: Request, error: Exception) -> JSONResponse:
    failure = _classify(request, error)
    reply = redfish_error(failure.status, failure.message_id, str(failure))
    if isinstance(error, HTTPException):
        reply.headers.update(error.headers or {})
    return reply


async def nec_error_reply(request: Request, error: Exception) -> JSONResponse:
    if request.url.path.startswith("/sim/"):
        return await error_reply(request, error)
    failure = _classify(request, error)
    return JSONResponse({"message": str(failure)}, failure.status)


def redfish_error(status: int, message_id: str, text: str) -> JSONResponse:
    details = message(message_id, text)
    error = {"code": details["MessageId"], "message": text, "@Message.ExtendedInfo": [details]}
    return JSONResponse({"error": error}, status)


def message(message_id: str, text: str) -> dict[str, str]:
    return {"MessageId": f"Base.1.16.{message_id}", "Message": text}


def _classify(request: Request, error: Exception) -> RequestError:
    path = request.url.path
    match error:
        case RequestError():
            return error
        case UnknownDeviceError():
            return RequestError(404, "ResourceNotFound", str(error))
        case ViolationError():
            return RequestError(409, "ResourceInUse", str(error))
        case HTTPException(status_code=404):
            return RequestError(404, "ResourceMissingAtURI", f"There is nothing at {path}.")
        case HTTPException(status_code=405):
            return RequestError(405, "OperationNotAllowed", f"{path} takes no {request.method}.")
    raise error

"""Turns each way a request can fail into a Redfish error reply."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import UnknownDeviceError, ViolationError


class BadRequestError(ChassisError):
    """The request cannot be understood. `message_id` is from DMTF's Base registry."""

    def __init__(self, message_id: str, message: str) -> None:
        super().__init__(message)
        self.message_id = message_id


async def error_reply(request: Request, error: Exception) -> JSONResponse:
    match error:
        case BadRequestError():
            return _reply(400, error.message_id, str(error))
        case UnknownDeviceError():
            return _reply(404, "ResourceNotFound", str(error))
        case ViolationError():
            return _reply(409, "ResourceInUse", str(error))
        case HTTPException(status_code=404):
            return _reply(404, "ResourceMissingAtURI", f"There is nothing at {request.url.path}.")
        case HTTPException(status_code=405):
            message = f"{request.url.path} does not take {request.method}."
            reply = _reply(405, "OperationNotAllowed", message)
            reply.headers.update(error.headers or {})
            return reply
    raise error


def _reply(status: int, message_id: str, message: str) -> JSONResponse:
    code = f"Base.1.16.{message_id}"
    details = [{"MessageId": code, "Message": message}]
    return JSONResponse(
        {"error": {"code": code, "message": message, "@Message.ExtendedInfo": details}}, status
    )

"""How `models add` talks to a running site."""

import msgspec
from pydantic import TypeAdapter

from gputide.controller.model_desk import ModelAdded
from gputide.controller.model_intake import NewModel
from gputide.models.custom.shop_summary import ShopSummary
from gputide.site.client import AdminClient

# The site reads all its events, tries the model, and may have to send it to S3.
_TIMEOUT_S = 900


class ModelClient(AdminClient):
    def __init__(self, site: AdminClient) -> None:
        super().__init__(site._http)

    def shop_summary(self) -> ShopSummary:
        reply = self._json("GET", "/models/shop-summary", timeout=_TIMEOUT_S)
        return TypeAdapter(ShopSummary).validate_python(reply)

    def add(self, model: NewModel) -> ModelAdded:
        body = msgspec.msgpack.encode(model)
        reply = self._json("POST", "/models", content=body, timeout=_TIMEOUT_S)
        return ModelAdded.model_validate(reply)

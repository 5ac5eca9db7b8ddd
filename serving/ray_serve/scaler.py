"""Turns one GPU's ranker on or off through Serve's external scaler. Imports no Ray."""

import httpx

from gputide.serving.errors import RayDownError
from gputide.serving.specs import RANKER_DEPLOYMENT, ranker_application


class RankerScaler:
    def __init__(self, http: httpx.AsyncClient, dashboard_url: str, ray_token: str) -> None:
        self._http = http
        self._dashboard_url = dashboard_url
        self._headers = {"authorization": f"Bearer {ray_token}"}

    async def scale(self, gpu: str, replicas: int) -> None:
        application = f"{self._dashboard_url}/api/v1/applications/{ranker_application(gpu)}"
        try:
            reply = await self._http.post(
                f"{application}/deployments/{RANKER_DEPLOYMENT}/scale",
                json={"target_num_replicas": replicas},
                headers=self._headers,
                timeout=20,
            )
            reply.raise_for_status()
        except httpx.HTTPError as error:
            raise RayDownError(f"Ray Serve did not scale the ranker ({error!r})") from error

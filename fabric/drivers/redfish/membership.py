"""Adds a device to a zone or a system, or removes it: by action, or by PATCH of the whole list."""

from dataclasses import dataclass

from gputide.fabric.drivers.redfish.client import RedfishClient
from gputide.fabric.drivers.redfish.resources import Holder, Link
from gputide.fabric.errors import ChassisError


@dataclass(frozen=True)
class Membership:
    client: RedfishClient
    form: str  # chassis.form
    kind: type[Holder]
    # The schemas' names, from which those of the actions and their parameters are made.
    holder_name: str
    member_name: str
    under_links: bool = True

    async def change(self, holder_link: Link, member: Link, *, joins: bool) -> str:
        # Read afresh, or the PATCH would undo what someone else has changed since the inventory.
        holder = await self.client.get(holder_link.uri, self.kind)
        action = f"{self.holder_name}.{'Add' if joins else 'Remove'}{self.member_name}"
        target = holder.target_of(action)
        if target and self.form != "patch":
            parameters: dict[str, object] = {self.member_name: {"@odata.id": member.uri}}
            if holder.etag:
                parameters[f"{self.holder_name}ETag"] = holder.etag
            return await self.client.write("POST", target, parameters)
        if self.form == "action":
            raise ChassisError(
                f"chassis.form is action, but {holder.id} advertises no {action}; set it to auto."
            )
        members = [each for each in holder.members if each.key != member.key]
        if joins:
            members.append(member)
        listed = {f"{self.member_name}s": [{"@odata.id": each.uri} for each in members]}
        body = {"Links": listed} if self.under_links else listed
        return await self.client.write("PATCH", holder_link.uri, body, holder.etag)

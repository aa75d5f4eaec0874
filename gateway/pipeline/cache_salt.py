"""`isolate_cache`: a team's requests carry a `cache_salt` that no other caller can guess."""

from msgspec.structs import replace

from gateway.auth.keys import Team
from gateway.protocols.request import Request

FIELD = "cache_salt"


def with_team_salt(request: Request, team: Team | None) -> Request:
    """The client's own salt is mixed in, so it still separates the team's users."""
    if team is None or not team.isolates_cache:
        return request
    salt = team.cache_salt(bytes(request.body.raw(FIELD)))
    return replace(request, body=request.body.changed({FIELD: salt}), _chat=None)

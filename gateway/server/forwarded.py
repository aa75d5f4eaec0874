"""`server.trusted_proxies`: the address of the client behind a load balancer."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address


def client_address(
    peer: str | None, forwarded_for: Iterable[str], trusted: Sequence[IPv4Network | IPv6Network]
) -> str | None:
    """The last hop that is not a trusted proxy. Whatever comes before it, the client could have written."""
    client = peer
    for hop in (peer or "", *reversed(",".join(forwarded_for).split(","))):
        try:
            address = ip_address(_host_of(hop.strip()))
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or IPv6Address(address.packed)  # A zone can be any text.
        client = str(address)
        if not any(address in network for network in trusted):
            break
    return client


def _host_of(hop: str) -> str:
    """Azure's load balancers add the port."""
    if hop.startswith("["):
        return hop[1:].partition("]")[0]
    return hop.partition(":")[0] if hop.count(":") == 1 else hop

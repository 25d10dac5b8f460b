"""The user's own forward proxy, which must stay in use when tally makes the connection."""

from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def forward_proxy(scheme: str, host: str) -> str | None:
    """What `HTTPS_PROXY`, `NO_PROXY` and their like say for this host."""
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or is_loopback(host) or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"

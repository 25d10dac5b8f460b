"""Carrying a WebSocket, whose messages are neither fitted nor recorded."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
_GOING_AWAY = 1001


async def carry(
    request: web.BaseRequest, session: aiohttp.ClientSession, url: str, headers: CIMultiDict[str], proxy: str | None
) -> web.StreamResponse:
    protocols = headers.get("sec-websocket-protocol", "").replace(",", " ").split()
    own = [(name, value) for name, value in headers.items() if not name.lower().startswith("sec-websocket-")]
    async with session.ws_connect(
        URL(url, encoded=True), headers=own, protocols=protocols, proxy=proxy, max_msg_size=0
    ) as upstream:
        client = web.WebSocketResponse(protocols=[upstream.protocol] if upstream.protocol else [], max_msg_size=0)
        await client.prepare(request)
        await asyncio.gather(_copy(client, upstream), _copy(upstream, client))
    return client


async def without_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """A session's middleware, since `ws_connect` has no way to decline a redirect."""
    response = await send(request)
    if "upgrade" in request.headers and response.status != 101:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response


async def _copy(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            await (sink.send_str if isinstance(message.data, str) else sink.send_bytes)(message.data)
        if message.type is aiohttp.WSMsgType.CLOSE and message.data:
            await sink.close(code=message.data, message=(message.extra or "").encode())
    await sink.close(code=_GOING_AWAY)

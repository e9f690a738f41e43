"""The link that opens the dashboard."""

from contextlib import suppress

import httpx

from rcrl_client.tokens import owner_token_file

from ..private_file import replacing
from .access import Access


def dashboard_link(access: Access, *, on_terminal: bool) -> str:
    """Only a terminal is shown the key. Other output may be a log, so it gets a private file that leads there."""
    host, port = access.challenge.host, access.challenge.port
    address = str(httpx.URL(scheme="http", host=host, port=port, path="/"))
    signed_in = f"{address}#key={access.key}"  # A browser never sends what follows the `#`.
    if on_terminal:
        return signed_in
    page = owner_token_file().with_name(f"dashboard-{port}.html")
    if not access.given and page.is_absolute():
        with suppress(OSError):
            with replacing(page) as draft:
                draft.write_text(f'<!doctype html>\n<meta http-equiv="refresh" content="0; url={signed_in}">\n')
            return page.as_uri()
    return address

"""`rcrl serve` and `rcrl token`."""

from rcrl_client.tokens import owner_token, owner_token_file

from ..errors import StartupError
from ..settings import Settings
from .options import ALL_OPTIONS, with_settings


@with_settings(*ALL_OPTIONS)
def serve(settings: Settings) -> None:
    """Run the service.

    Each option is also a variable, such as RCRL_ENGINE_URL. Secrets are variables only: RCRL_TOKEN,
    RCRL_ENGINE_KEY and RCRL_PROGRESS_ENGINE_KEY.
    """
    import uvloop

    from .. import app

    uvloop.run(app.serve(settings))


@with_settings("token_file")
def token(settings: Settings) -> None:
    """Print the service's token."""
    found = settings.read_token() or owner_token()
    if found is None:
        raise StartupError(f"there is no token in {owner_token_file()}; `rcrl serve` writes it when it starts")
    print(found)

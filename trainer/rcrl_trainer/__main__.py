"""The entry point of `rcrl-train`."""

from rcrl_client import RcrlError
from rcrl_client.extras import require_extra


def main() -> None:
    require_extra("train", "rcrl-train")
    from .cli import app

    try:
        app(prog_name="rcrl-train")
    except (RcrlError, OSError, ValueError) as error:
        raise SystemExit(f"error: {' '.join(str(error).split())}") from None


if __name__ == "__main__":
    main()

"""The `rcrl` command."""

from rcrl_client.extras import require_extra


def main() -> None:
    require_extra("server", "rcrl")
    from .cli.main import run

    run()


if __name__ == "__main__":
    main()

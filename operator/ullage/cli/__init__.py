"""The `ullage` executable."""


def main() -> None:
    from ullage.cli.app import app

    app(prog_name="ullage")

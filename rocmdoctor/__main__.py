import gc
from typing import NoReturn


def main() -> NoReturn:
    # Imports make many objects and no garbage. Looking for some is a tenth of start-up.
    gc.set_threshold(200_000)
    from rocmdoctor.cli import app

    try:
        app.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()

import gc
from typing import NoReturn


def main() -> NoReturn:
    # Imports create many objects but no garbage. With the default threshold, the garbage
    # collector takes a tenth of the start-up time.
    gc.set_threshold(200_000)
    from rocmdoctor.cli import app

    try:
        app.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()

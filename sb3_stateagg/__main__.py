"""``python -m sb3_stateagg`` is ``sb3-stateagg``."""

from sb3_stateagg.cli import main

if __name__ == "__main__":
    main()

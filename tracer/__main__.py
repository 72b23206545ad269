"""`python -m wavespan`."""

from wavespan.cli import main

if __name__ == "__main__":
    main()

"""`python -m ullage`."""

from ullage.cli import main

main()

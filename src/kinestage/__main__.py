"""`python -m kinestage`."""

from kinestage.cli import main

main()

"""Short programs that check their own results. Run one with `python -m kinestage.examples.NAME`."""

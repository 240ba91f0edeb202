"""Newton's contacts and observables, which are computed when something reads them."""

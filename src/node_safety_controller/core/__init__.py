"""One tick of the filter, from checked inputs to a verified command."""

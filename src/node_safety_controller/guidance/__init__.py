"""Look-ahead changes to the nominal command, for progress. Safety does not depend on them."""

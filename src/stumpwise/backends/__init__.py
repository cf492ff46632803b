"""Where the rows live, and the few operations that tree growth needs on them."""

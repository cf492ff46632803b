"""How one round's hypothesis is found."""

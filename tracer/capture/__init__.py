"""Our own captures: reading them, following them live, and packing them."""

"""A module for each verb, with a click command named `command`. `cli` lists them."""

"""Shows the rows of analyses to people and to programs."""

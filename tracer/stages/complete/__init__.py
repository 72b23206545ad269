"""Works out for an imported process what our own collector would have stored."""

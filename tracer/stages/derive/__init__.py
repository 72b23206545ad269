"""Adds what an output shows and no capture stores."""

"""Turns problems into incidents, and incidents into alerts. It needs neither beat nor the broker."""

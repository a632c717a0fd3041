"""Small HTTP clients for the outside services, each set by a URL, and stand-ins for the demo and the tests."""

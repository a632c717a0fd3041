"""Runs the whole site on one machine: private servers and the processes of the Procfile."""

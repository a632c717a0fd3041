"""A small project of someone else's, with only the apps that ours need. The tests' beats and workers run it."""

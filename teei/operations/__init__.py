"""What both programmes share: feature flags, checks of the site itself, the home page and the demo."""

"""An ordinary Celery project. It imports nothing of teei, and writes down all that it can see."""

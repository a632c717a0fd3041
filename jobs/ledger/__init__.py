"""Every change of a run's state: opening, claiming, ending, reaping and skipping. Nothing here touches the broker."""

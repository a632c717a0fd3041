"""Every beat and worker shows that it lives, and watches for those that have died or fallen silent."""

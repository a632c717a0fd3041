"""The ways in which an attempt takes effect. Each commits only while the attempt holds its run."""

"""`run.sweep`: call a function for each row of a queryset, once, however often the run is stopped.

`sweeper` leads. It takes portions of `rows` along one of the `routes`, lets a `crew` of threads give each to
`stepping`, and keeps its place in `progress`.
"""

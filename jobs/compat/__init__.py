"""What differs between versions of our dependencies, and our uses of their private names.

Each use is declared beside its code, with the versions that it suits: as a `Need` if a promise depends on it, or as an
`Optimisation` if we can go without. Nothing here imports the rest of `jobs`.
"""

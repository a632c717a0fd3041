class StackError(Exception):
    """Something that a person can put right. The message says what is wrong and what to do."""

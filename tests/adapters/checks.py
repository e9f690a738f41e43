"""A score function, for the trainers that import one by name."""


def without(answer, banned):
    return banned not in answer.split()

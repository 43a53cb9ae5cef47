"""Each ambiguity set's worst case as rows of a program."""

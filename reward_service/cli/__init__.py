"""The commands of `rcrl`. Each imports what is slow only when it runs."""

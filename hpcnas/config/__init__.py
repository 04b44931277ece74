"""Everything that a user can set, and how it is read, checked and merged with a continued run."""

"""A problem that the user writes. Only running their code tells its shape."""

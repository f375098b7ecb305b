"""Users' tables: reading them as people save them, and turning their rows into states and targets."""

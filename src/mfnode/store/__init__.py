"""Result files: the netCDF schema, atomic writing, resume points and checked, lazy reading."""

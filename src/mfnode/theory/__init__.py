"""The objects of the paper's theorems, computed with the sweeps that training uses."""

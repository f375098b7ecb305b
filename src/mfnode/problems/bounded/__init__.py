"""The problem on which the paper's hypotheses are proved."""

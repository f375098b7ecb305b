"""Networks that are trained on a table: fitting, predicting, and the baselines that they are held against."""

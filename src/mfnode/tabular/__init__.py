"""Users' tables and series: `reading` turns them into samples, and `models` fits and predicts."""

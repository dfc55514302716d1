"""The search: Optuna proposes, prunes and records; Ray Tune runs the trials."""

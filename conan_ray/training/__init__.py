"""The training loop. It knows neither Ray nor MLflow."""

"""Making a trained model's uncertainty honest."""

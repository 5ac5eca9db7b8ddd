"""What a list may hold, and how it is put together around the model's scores."""

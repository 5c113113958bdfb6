"""Whether the fine-tune made the chosen answers of held-out pairs less likely."""

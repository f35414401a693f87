"""`tonga plan`: how to serve or train a Hugging Face language model on an instance."""

"""A person's few target labels: asking for them, and reading them."""

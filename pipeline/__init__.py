"""Prefect flows that run the DVC stages for a grid of transfer tasks."""

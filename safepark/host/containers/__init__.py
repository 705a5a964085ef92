"""Containers as part of the scene, for Docker and Podman."""

"""Errors, files, text, hashes, devices and progress: nothing about models."""

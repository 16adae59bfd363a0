"""Telling a webhook of failures."""

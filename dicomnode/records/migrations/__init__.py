"""Alembic migrations. Revisions are numbered in order, and schema.REVISION names the last."""

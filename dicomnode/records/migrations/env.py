"""Runs inside the caller's transaction, so an upgrade that is interrupted changes nothing."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()

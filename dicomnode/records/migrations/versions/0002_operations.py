"""Pauses, grades, the self-check, and what the console and the PACS services keep."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_columns()
    _add_tables()
    # The audit knows these two times. What only the images' headers hold stays empty in the old rows.
    op.execute(
        "UPDATE series SET received = (SELECT time FROM audit WHERE series_uid = series.uid "
        "AND subject_id + 0 = series.subject_id ORDER BY id LIMIT 1)"
    )
    op.execute("UPDATE jobs SET created = (SELECT received FROM series WHERE id = jobs.series_id)")


def _add_columns() -> None:
    added: dict[str, dict[str, type[sa.types.TypeEngine]]] = {  # type: ignore[type-arg]
        "subjects": {"study_date": sa.Text, "description": sa.Text},
        "series": {
            "received": sa.Text,
            "scanner": sa.Text,
            "number": sa.Integer,
            "to_pair": sa.Boolean,
            "description": sa.Text,
        },
        "images": {"place": sa.Text},
        "jobs": {
            **dict.fromkeys(("created", "asked", "decided_by", "grade", "withheld"), sa.Text),
            "skip_existing": sa.Boolean,
        },
        "deliveries": {
            **dict.fromkeys(("stored_class", "stored_uid", "transaction_uid"), sa.Text),
            "deadline": sa.Float,
        },
    }
    for table, columns in added.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind()))
    op.add_column("deliveries", sa.Column("asks", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("destinations", sa.Column("down", sa.Boolean(), nullable=False, server_default="0"))
    for table, name in (("deliveries", "transaction_uid"), ("series", "to_pair")):
        op.create_index(f"ix_{table}_{name}", table, [name], sqlite_where=sa.text(f"{name} IS NOT NULL"))
    op.create_index("ix_subjects_last_seen", "subjects", ["last_seen"])
    op.create_index("ix_subjects_study_date", "subjects", ["study_date"])


def _add_tables() -> None:
    op.create_table(
        "pauses",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("since", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name="pk_pauses"),
    )
    op.create_table(
        "fetches",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.Column("user", sa.Text()),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("hours", sa.Text()),
        sa.Column("rate", sa.Float()),
        sa.Column("images", sa.Integer()),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("next_try", sa.Float()),
        sa.Column("reason", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_fetches"),
        sqlite_autoincrement=True,
    )
    for column in ("request", "study_uid", "series_uid", "state"):
        op.create_index(f"ix_fetches_{column}", "fetches", [column])
    op.create_table(
        "pairs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("first_id", sa.Integer(), nullable=False),
        sa.Column("first_kernel", sa.Text(), nullable=False),
        sa.Column("second_id", sa.Integer(), nullable=False),
        sa.Column("second_kernel", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("found", sa.Float(), nullable=False),
        sa.Column("images", sa.Integer(), nullable=False),
        sa.Column("first_covered", sa.Boolean(), nullable=False),
        sa.Column("second_covered", sa.Boolean(), nullable=False),
        sa.Column("measured", sa.Boolean(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["first_id"], ["series.id"], name="fk_pairs_first_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["second_id"], ["series.id"], name="fk_pairs_second_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_pairs"),
        sqlite_autoincrement=True,
    )
    for column in ("first_id", "second_id", "state", "kept"):
        op.create_index(f"ix_pairs_{column}", "pairs", [column])
    op.create_table(
        "checks",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.Column("scanner", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("rmse", sa.Float(), nullable=False),
        sa.Column("unconverted_rmse", sa.Float(), nullable=False),
        sa.Column("baseline", sa.Float()),
        sa.Column("risen", sa.Boolean(), nullable=False),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_checks"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_checks_scanner_source_target", "checks", ["scanner", "source", "target"])

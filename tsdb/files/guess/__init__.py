"""What a table's text leaves unsaid: its header, its columns' roles, its totals, and how it spells times."""

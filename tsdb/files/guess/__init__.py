"""What a table's text leaves unsaid: its header, its columns' roles, and how it spells values."""

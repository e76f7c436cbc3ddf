"""Text files: from bytes to rows of fields, and where the table is among them."""

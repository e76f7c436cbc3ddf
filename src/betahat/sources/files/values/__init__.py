"""From the text of a column to numbers, dates, truth values or categories."""

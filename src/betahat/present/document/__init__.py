"""Text that is written once and rendered in any format."""

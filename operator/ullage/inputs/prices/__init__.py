"""Price lists as spreadsheets save them and people type them."""

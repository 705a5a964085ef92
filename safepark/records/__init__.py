"""A run as its readers see it: summary, park record, brief and trace."""

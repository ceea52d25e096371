"""Private. Show records and verdicts: in the terminal, as Markdown, JUnit or CSV, and as a site."""

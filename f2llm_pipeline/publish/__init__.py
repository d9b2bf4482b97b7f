"""From staged files to what users see: one JSONL file, or a folder with its card."""

"""From a plan to staged files: tasks, writers, joining and the external sort."""

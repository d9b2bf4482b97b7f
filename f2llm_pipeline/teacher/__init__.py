"""Running a teacher model: embedding, searching and scoring. Only this imports PyTorch."""

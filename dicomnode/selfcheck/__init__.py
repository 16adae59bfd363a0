"""Exams that arrive in two kernels: finding them, and measuring the model against the real images."""

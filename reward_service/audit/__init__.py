"""What `rcrl check-judge` measures."""
